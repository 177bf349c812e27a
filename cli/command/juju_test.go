package command

import (
	"regexp"
	"strings"
	"testing"
)

func TestAdviceForJujusCommandsNamesRealOnes(t *testing.T) {
	quoted := regexp.MustCompile(`"coven ([^"]+)"`)
	for _, entry := range jujuOnly {
		calls := quoted.FindAllStringSubmatch(entry.advice, -1)
		if len(calls) == 0 {
			t.Errorf("the advice for %s names no command", entry.names)
		}
		for _, call := range calls {
			words := strings.Fields(call[1])
			cmd, _, _ := rootCommand(new(environment)).Find(words)
			if err := accept(words, false); err != nil || cmd.Hidden {
				t.Errorf("the advice for %s has coven %s: %v", entry.names, call[1], err)
			}
		}
	}
}

func TestNoNameStandsForTwoCommands(t *testing.T) {
	seen := map[string]bool{}
	for _, cmd := range rootCommand(new(environment)).Commands() {
		for _, name := range append([]string{cmd.Name()}, cmd.Aliases...) {
			if seen[name] {
				t.Errorf("%s is taken twice", name)
			}
			seen[name] = true
		}
	}
}
