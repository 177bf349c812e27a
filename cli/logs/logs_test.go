package logs

import (
	"testing"
)

func TestParseEntry(t *testing.T) {
	for message, want := range map[string]string{
		`"started"`:       "started",
		`[104,105,27,10]`: `hi\x1b\n`,
		`null`:            "",
	} {
		l, cursor, ok := parseEntry([]byte(`{"__CURSOR":"c1","__REALTIME_TIMESTAMP":"1500000","MESSAGE":` + message + "}\n"))
		if !ok || cursor != "c1" || l.Message != want || l.Time.UnixMilli() != 1500 {
			t.Errorf("%s gives %+v, %q, %t", message, l, cursor, ok)
		}
	}
	if _, _, ok := parseEntry([]byte("-- No entries --\n")); ok {
		t.Error("a remark of journalctl's passes for an entry")
	}
}
