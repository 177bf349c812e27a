package checks

import (
	"strings"
	"testing"
)

func TestEveryNodeNeedsFigures(t *testing.T) {
	answer := []byte(`{"items": [{"metadata": {"name": "a"}, "usage": {"memory": "5Mi"}}, {"metadata": {"name": "b"}, "usage": {"memory": "0"}}]}`)
	if err := allMeasured(answer, []node{{name: "a"}}); err != nil {
		t.Error(err)
	}
	for _, name := range []string{"b", "c"} {
		if err := allMeasured(answer, []node{{name: "a"}, {name: name}}); err == nil || !strings.Contains(err.Error(), "node "+name) {
			t.Errorf("for node %s, got %v", name, err)
		}
	}
}
