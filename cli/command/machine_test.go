package command

import (
	"fmt"
	"testing"

	"coven/shared/catalog"
	"coven/shared/ledger"
)

func TestMachinesWithCephStopLast(t *testing.T) {
	on := func(machine string, role catalog.Role) (g ledger.Grant) {
		g.Machine, g.Role = machine, role
		return g
	}
	units := []ledger.Grant{on("0", catalog.Master), on("0", catalog.Ceph), on("1", catalog.Worker)}
	if got := fmt.Sprint(stopOrder(units, []string{"0", "1", "2"})); got != "[[1 2] [0]]" {
		t.Errorf("got %s", got)
	}
}
