package status

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"coven/cli/progress"
	"coven/cli/provider"
	"coven/shared/catalog"
	"coven/shared/ledger"
)

// Table writes rows in aligned columns.
func Table(out io.Writer, rows [][]string) error {
	var aligned strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = progress.Printable(cell)
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	if err := w.Flush(); err != nil {
		return err
	}
	for line := range strings.Lines(aligned.String()) {
		if _, err := fmt.Fprintln(out, strings.TrimRight(line, " \n")); err != nil {
			return err
		}
	}
	return nil
}

// Tabular writes the report as Juju's tables.
func (r Report) Tabular(out io.Writer, relations bool) error {
	tables := [][][]string{
		{{"Model", "Cloud", "Version", "Revision", "Timestamp"}, {r.Model.Name, r.Model.Cloud, r.Model.Version, fmt.Sprint(r.Model.Revision), r.Controller.Timestamp}},
		r.appRows(), r.unitRows(), r.machineRows(),
	}
	if c := r.Ceph; c != nil {
		tables = append(tables, [][]string{{"Ceph", "Health", "Capacity", "Pool", "File system"}, {c.FSID, c.Health, c.Capacity, c.Pool, c.FileSystem}})
	}
	if relations {
		tables = append(tables, r.relationRows())
	}
	if len(r.Warnings) > 0 {
		var rows [][]string
		for _, w := range r.Warnings {
			rows = append(rows, []string{"WARNING " + w})
		}
		tables = append(tables, rows)
	}
	for i, rows := range tables {
		if i > 0 {
			fmt.Fprintln(out)
		}
		if err := Table(out, rows); err != nil {
			return err
		}
	}
	return nil
}

func (s Status) text() string {
	if s.Phase != "" {
		return "(" + s.Phase + ") " + s.Message
	}
	return s.Message
}

func (r Report) appNames() []string { return slices.Sorted(maps.Keys(r.Applications)) }

func (r Report) appRows() [][]string {
	rows := [][]string{{"App", "Version", "Status", "Scale", "Charm", "Message"}}
	for _, name := range r.appNames() {
		app, answering := r.Applications[name], 0
		for _, u := range app.Units {
			if u.Agent.Current != "lost" && u.Agent.Current != "allocating" {
				answering++
			}
		}
		scale := strconv.Itoa(len(app.Units))
		if answering < len(app.Units) {
			scale = fmt.Sprintf("%d/%s", answering, scale)
		}
		rows = append(rows, []string{name, app.Version, app.Status.Current, scale, app.Charm, app.Status.text()})
	}
	return rows
}

func (r Report) unitRows() [][]string {
	rows := [][]string{{"Unit", "Workload", "Agent", "Machine", "Public address", "Ports", "Message"}}
	for _, app := range r.appNames() {
		units := r.Applications[app].Units
		for _, name := range slices.SortedFunc(maps.Keys(units), ledger.Unit.Compare) {
			u := units[name]
			if u.Leader {
				name += "*"
			}
			rows = append(rows, []string{string(name), u.Workload.Current, u.Agent.Current, u.Machine, u.Address.String(), strings.Join(u.Ports, ","), u.Workload.text()})
		}
	}
	return rows
}

func (r Report) machineRows() [][]string {
	rows := [][]string{{"Machine", "State", "Address", "Inst id", "Message"}}
	for _, id := range slices.SortedFunc(maps.Keys(r.Machines), provider.CompareIDs) {
		m := r.Machines[id]
		rows = append(rows, []string{id, m.Agent.Current, m.DNSName.String(), m.InstanceID, m.Status.Current})
	}
	return rows
}

func (r Report) relationRows() [][]string {
	rows := [][]string{{"Integration provider", "Requirer", "Interface", "Type"}}
	for _, name := range r.appNames() {
		app := r.Applications[name]
		charm, _ := catalog.ByName(app.Charm)
		for _, e := range charm.Endpoints {
			for _, other := range app.Relations[e.Name] {
				row := []string{name + ":" + e.Name, other.Application + ":" + e.Name, e.Interface}
				if e.Side == catalog.Provides {
					rows = append(rows, append(row, "regular"))
				} else if e.Side == catalog.Peer && name <= other.Application {
					rows = append(rows, append(row, "peer"))
				}
			}
		}
	}
	return rows
}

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
