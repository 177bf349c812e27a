package status

import (
	"io"
	"slices"
	"strings"

	"coven/shared/ledger"
)

// MachineList is the output of "coven machines".
type MachineList struct {
	Model    string                   `json:"model"`
	Machines map[string]ListedMachine `json:"machines"`
}

// ListedMachine is a machine with its units, which are Coven's own addition.
type ListedMachine struct {
	Machine
	Units []ledger.Unit `json:"units,omitempty"`
}

// MachineList is the machines' part of the report.
func (r Report) MachineList() MachineList {
	units := map[string][]ledger.Unit{}
	for _, app := range r.Applications {
		for name, u := range app.Units {
			units[u.Machine] = append(units[u.Machine], name)
		}
	}
	list := MachineList{r.Model.Name, map[string]ListedMachine{}}
	for id, m := range r.Machines {
		slices.SortFunc(units[id], ledger.Unit.Compare)
		list.Machines[id] = ListedMachine{m, units[id]}
	}
	return list
}

// MachineTable writes the table of machines, with a column for their units.
func (r Report) MachineTable(out io.Writer) error {
	rows, machines := r.machineRows(), r.MachineList().Machines
	rows[0] = append(rows[0], "Units")
	for i, row := range rows[1:] {
		var names []string
		for _, u := range machines[row[0]].Units {
			names = append(names, string(u))
		}
		rows[i+1] = append(row, strings.Join(names, ","))
	}
	return Table(out, rows)
}
