package main

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
)

func TestRequests(t *testing.T) {
	model := fmt.Sprintf(`"model":{"name":"m","tag":"0123abcd","dir":%q,"later":1}`, t.TempDir())
	const none = `{"machines":[]}`
	for _, c := range []struct{ verb, request, answer, failure string }{
		{verb: "list", request: `{"version":1,"later":true,` + model + `}`, answer: none},
		{verb: "destroy", request: `{"version":1,"id":"7",` + model + `}`, answer: none},
		{verb: "destroy", request: `{"version":1,"all":true,` + model + `}`, answer: none},
		{verb: "destroy", request: `{"version":1,` + model + `}`, failure: "not a machine's ID"},
		{verb: "destroy", request: `{"version":1,"id":"..",` + model + `}`, failure: "not a machine's ID"},
		{verb: "create", request: `{"version":1,` + model + `}`, failure: "names no machine"},
		{verb: "list", request: `{"version":2,` + model + `}`, failure: "knows only 1"},
		{verb: "list", request: `{"version":1,"model":{"tag":"../x","dir":"d"}}`, failure: "hexadecimal"},
		{verb: "list", request: `{"version":1,"model":{"tag":"0123abcd"}}`, failure: "no folder"},
		{verb: "list", request: `version`, failure: "JSON request"},
		{verb: "resize", request: `{"version":1,` + model + `}`, failure: "usage"},
	} {
		var out bytes.Buffer
		err := run(t.Context(), []string{c.verb}, strings.NewReader(c.request), &out)
		if strings.TrimSpace(out.String()) != c.answer || (err == nil) != (c.failure == "") || !strings.Contains(fmt.Sprint(err), c.failure) {
			t.Errorf("%s %s: got %q and error %v, want %q and %q", c.verb, c.request, &out, err, c.answer, c.failure)
		}
	}
}
