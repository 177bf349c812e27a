package host

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestChangedInputs(t *testing.T) {
	dir := t.TempDir()
	var inputs []string
	for _, name := range []string{"edited", "removed", "created", "rewritten", "absent"} {
		inputs = append(inputs, filepath.Join(dir, name))
	}
	write := func(i int, text string) { check(t, Public(inputs[i], []byte(text)).Write()) }
	write(0, "one")
	write(1, "one")
	write(3, "two")
	started := stampOf(inputs, Content)
	if got := changedSince(started, inputs, Content); got != nil {
		t.Errorf("at the start: got %v", got)
	}
	write(0, "two")
	check(t, os.Remove(inputs[1]))
	write(2, "one")
	write(3, "two")
	if got := changedSince(started, inputs, Content); !slices.Equal(got, inputs[:3]) {
		t.Errorf("got %v", got)
	}
	if got := changedSince(nil, inputs, Content); !slices.Equal(got, inputs) {
		t.Errorf("without a stamp: got %v", got)
	}
}
