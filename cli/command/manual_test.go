package command

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"coven/shared/catalog"
	"coven/test/manual"
)

// accept reads a command line as coven does, and runs nothing. One that is not
// whole, as within a sentence, may lack arguments.
func accept(words []string, whole bool) error {
	root := rootCommand(new(environment))
	addBuiltins(root)
	cmd, rest, err := root.Find(slices.DeleteFunc(slices.Clone(words), func(w string) bool { return w == "..." }))
	if err != nil {
		return err
	}
	cmd.InitDefaultHelpFlag()
	cmd.InitDefaultVersionFlag()
	if err := cmd.ParseFlags(rest); err != nil {
		return err
	}
	args := cmd.Flags().Args()
	if cmd.HasSubCommands() {
		return cobra.NoArgs(cmd, args)
	}
	if !whole {
		return nil
	}
	if err := errors.Join(cmd.ValidateArgs(args), cmd.ValidateFlagGroups()); err != nil {
		return err
	}
	switch cmd.Name() {
	case "run":
		return acceptAction(args)
	case "config":
		return acceptOptions(args[1:])
	}
	return nil
}

func acceptAction(words []string) error {
	_, name, args, err := parseRun(words)
	if err != nil {
		return err
	}
	for _, charm := range catalog.Charms() {
		if action, err := charm.FindAction(name); err == nil {
			_, err = action.Complete(args)
			return err
		}
	}
	return fmt.Errorf("no charm has the action %s", name)
}

func acceptOptions(words []string) error {
	for _, word := range words {
		name, _, _ := strings.Cut(word, "=")
		if !slices.ContainsFunc(catalog.Charms(), func(c catalog.Charm) bool { _, has := c.Option(name); return has }) {
			return fmt.Errorf("no charm has the option %s", name)
		}
	}
	return nil
}

// acceptAll tries the calls of coven in shell text, and counts them.
func acceptAll(t *testing.T, where, text string, whole bool) int {
	t.Helper()
	calls, err := manual.Calls("coven", text)
	if err != nil {
		t.Errorf("%s: %v", where, err)
	}
	for _, words := range calls {
		if err := accept(words, whole); err != nil {
			t.Errorf("%s: coven %s: %v", where, strings.Join(words, " "), err)
		}
	}
	return len(calls)
}

func TestManualShowsRealCommands(t *testing.T) {
	pages, err := manual.Pages()
	if err != nil {
		t.Fatal(err)
	}
	// It shows each command's form, and TestReference holds it to the code.
	delete(pages, "docs/reference.md")
	var calls int
	for name, page := range pages {
		calls += acceptAll(t, name, strings.Join(page.Spans, "\n"), false)
		for _, b := range page.Blocks {
			calls += acceptAll(t, name, b.Text, true)
		}
	}
	if t.Logf("the manual has %d calls of coven", calls); calls == 0 {
		t.Fail()
	}
}

func TestHelpShowsRealCommands(t *testing.T) {
	root := rootCommand(new(environment))
	for _, cmd := range append(visible(root), root) {
		if acceptAll(t, "the help of "+cmd.CommandPath(), cmd.Example, true) == 0 {
			t.Errorf("the examples of %s do not call coven", cmd.CommandPath())
		}
	}
}

func TestUnrealCommandsAreCaught(t *testing.T) {
	for line, want := range map[string]string{
		"stats":                      `unknown command "stats"`,
		"machine reboot 1":           `unknown command "reboot"`,
		"status --colour":            "unknown flag",
		"status --format xml":        "use one of",
		"deploy":                     "too few arguments",
		"run e2e/0 tests":            "no charm has the action",
		"run e2e/0 test suit=x":      "suit",
		"config worker label=tier=1": "no charm has the option",
	} {
		if err := accept(strings.Fields(line), true); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("coven %s: got %v, want %q", line, err, want)
		}
	}
}
