package command

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	"coven/shared/agent/api"
	"coven/shared/catalog"
)

func TestParseRun(t *testing.T) {
	for _, c := range []struct {
		line, units, action string
		args                catalog.Args
	}{
		{"e2e/0 test", "e2e/0", "test", nil},
		{"worker/0 master/leader pause timeout=60 force=", "worker/0 master/leader", "pause", catalog.Args{"timeout": "60", "force": ""}},
		{"master/0 move-unit unit=worker/1 note=a=b", "master/0", "move-unit", catalog.Args{"unit": "worker/1", "note": "a=b"}},
	} {
		units, action, args, err := parseRun(strings.Fields(c.line))
		if err != nil || !slices.Equal(units, strings.Fields(c.units)) || action != c.action || !maps.Equal(args, c.args) {
			t.Errorf("%s gives %q, %q, %v, %v", c.line, units, action, args, err)
		}
	}
}

func TestParseRunRefuses(t *testing.T) {
	for line, want := range map[string]string{
		"e2e test":                     `"e2e" is not a unit name`,
		"e2e/0 e2e/1":                  "no action is named",
		"worker/0 pause force":         `cannot read "force"`,
		"worker/0 pause a=1 a=2":       `cannot read "a=2"`,
		"worker/0 pause worker/1 a=no": `cannot read "worker/1"`,
	} {
		_, _, _, err := parseRun(strings.Fields(line))
		if _, usage := errors.AsType[usageError](err); !usage || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want the usage error %q", line, err, want)
		}
	}
}

func TestTheReturnCodeIsANumberAmongText(t *testing.T) {
	got, err := json.Marshal(results{values: api.Results{"passed": "7"}, code: 1})
	if err != nil || string(got) != `{"passed":"7","return-code":1}` {
		t.Errorf("got %s, %v", got, err)
	}
}
