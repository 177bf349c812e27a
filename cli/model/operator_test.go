package model

import (
	"testing"

	"coven/shared/ledger"
)

func TestEveryLoginGivesAnOperatorsName(t *testing.T) {
	for _, c := range []struct{ user, host, want string }{
		{"alice", "laptop.example.com", "alice@laptop"},
		{`CORP\Zoë`, "-Build_01-", "corp-zo@build_01"},
		{"", "", "operator@localhost"},
		{"a-very-long-name-indeed", "a-very-long-host-indeed", "a-very-long-name@a-very-long-host"},
	} {
		if got := loginName(c.user, c.host); got != c.want || ledger.CheckOperatorName(got) != nil {
			t.Errorf("%q at %q: got %q", c.user, c.host, got)
		}
	}
}
