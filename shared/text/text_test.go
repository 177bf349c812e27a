package text

import (
	"errors"
	"strings"
	"testing"

	"gopkg.in/yaml.v3"
)

func TestTextIsReadAsEditorsSaveIt(t *testing.T) {
	for name, saved := range map[string]string{
		"UTF-8":             "é\nb\n",
		"UTF-8 with a mark": "\ufeffé\r\nb\r\n",
		"UTF-16LE":          "\xff\xfe\xe9\x00\r\x00\n\x00b\x00\r\x00\n\x00",
		"UTF-16BE":          "\xfe\xff\x00\xe9\x00\n\x00b\x00\n",
		"old Mac line ends": "é\rb\r",
	} {
		if got, err := Read(strings.NewReader(saved)); got != "é\nb\n" || err != nil {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestWhatIsNotTextIsRefusedByItsLine(t *testing.T) {
	for saved, line := range map[string]int{"a\r\ncaf\xe9": 2, "\ufeffa\n\n\xe9": 3, "a\x00\n\x00": 1} {
		_, err := Read(strings.NewReader(saved))
		if bad, ok := errors.AsType[*EncodingError](err); !ok || bad.Line != line {
			t.Errorf("%q: got %v, want line %d", saved, err, line)
		}
	}
}

func TestTheLimitIsExact(t *testing.T) {
	full := strings.Repeat("a", MaxBytes)
	if got, err := Read(strings.NewReader(full)); got != full || err != nil {
		t.Errorf("got %d bytes, %v", len(got), err)
	}
	if _, err := Read(strings.NewReader(full + "a")); !errors.Is(err, ErrTooLarge) {
		t.Errorf("got %v", err)
	}
}

func TestYAMLReadsEveryEscapeOfJSON(t *testing.T) {
	var got map[string]string
	err := yaml.Unmarshal([]byte(JSONAsYAML("\t"+`{"a":"\/ \\/ \" \ud83d\ude00 \u0000\b\t"}`)), &got)
	if want := "/ \\/ \" 😀 \x00\b\t"; err != nil || got["a"] != want {
		t.Errorf("got %q, %v, want %q", got, err, want)
	}
	const notJSON = `a: '"\/"'`
	if got := JSONAsYAML(notJSON); got != notJSON {
		t.Errorf("YAML became %s", got)
	}
}
