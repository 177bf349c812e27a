package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"coven/shared/agent/api"
	"coven/shared/atomicfile"
	"coven/shared/catalog"
	"coven/shared/dump"
	"coven/shared/host"
	"coven/shared/ledger"
)

// keptDumps is how many archives of the dump action stay on the machine.
const keptDumps = 3

// dumper collects a unit's part of a dump. It takes no lock, since a dump is needed most when something is stuck.
type dumper struct {
	machine dump.Machine
	self    *Identity
	replica *Replica
	dir     string
	// extra adds the role's own files. It may be nil.
	extra func(context.Context, *dump.Part)
}

func newDumper(u *Unit, role Role) dumper {
	return dumper{machine: dump.Machine{Role: u.Role, Root: "/"}, self: &u.Identity, replica: u.Replica, dir: u.Path("dumps"), extra: role.Dump}
}

// write sends the part. unloaded is why the unit's state could not be read, if so.
func (d dumper) write(ctx context.Context, w io.Writer, o dump.Options, unloaded error) error {
	ctx, cancel := context.WithTimeout(ctx, dump.Timeout)
	defer cancel()
	p := dump.NewPart(w, d.machine.Redactor())
	if unloaded != nil {
		p.Gap("the unit's state: %v", unloaded)
	} else {
		// Across a partition, each unit has a view of its own.
		v := d.replica.View()
		p.JSON("ledger.json", v.Ledger)
		p.JSON("relations.json", v.Records)
		if d.extra != nil {
			d.extra(ctx, p)
		}
	}
	d.machine.Collect(ctx, p, o)
	return p.Close()
}

func (d dumper) action(pool membership) Action {
	return func(ctx context.Context, args catalog.Args, _ func(string)) (api.Results, error) {
		return d.archive(ctx, dump.Options{Workloads: args.Bool(catalog.ParamWorkloadLogs)}, pool.Reachable())
	}
}

func (d dumper) send(w http.ResponseWriter, r *http.Request, _ Caller) error {
	o, err := decode[dump.Options](w, r)
	if err != nil {
		return err
	}
	return d.write(r.Context(), w, o, nil)
}

// archive makes a whole dump of this one unit.
func (d dumper) archive(ctx context.Context, o dump.Options, alive []ledger.Unit) (api.Results, error) {
	scratch := filepath.Join(d.dir, "scratch")
	// A dump that was killed may have left the folder behind.
	if err := os.RemoveAll(scratch); err != nil {
		return nil, fmt.Errorf("cannot start a dump: %w", err)
	}
	// The next dump removes what stays.
	defer func() { _ = os.RemoveAll(scratch) }()
	folder, err := dump.Create(scratch)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	r, w := io.Pipe()
	var writer sync.WaitGroup
	writer.Go(func() { w.CloseWithError(d.write(ctx, w, o, nil)) })
	err = errors.Join(folder.Add(d.self.Name, r), r.Close())
	if writer.Wait(); err != nil {
		return nil, fmt.Errorf("cannot dump %s: %w", d.self.Name, err)
	}
	now := time.Now().UTC()
	lost := func(unit ledger.Unit) bool { return !slices.Contains(alive, unit) }
	summary, err := folder.Finish(dump.Model{View: d.replica.View(), Lost: lost}, d.machine.Redactor(), now)
	if err != nil {
		return nil, err
	}
	name := "coven-dump-" + strings.ReplaceAll(string(d.self.Name), "/", "-") + now.Format("-20060102-150405")
	path := filepath.Join(d.dir, name+".tar.gz")
	if err := atomicfile.Write(path, 0o600, func(w io.Writer) error { return folder.Pack(w, name) }); err != nil {
		return nil, fmt.Errorf("cannot write %s: %w", path, err)
	}
	older := slices.DeleteFunc(host.Glob(filepath.Join(d.dir, "*.tar.gz")), func(other string) bool { return other == path })
	for _, old := range older[:max(0, len(older)+1-keptDumps)] {
		err = errors.Join(err, os.Remove(old))
	}
	return api.Results{"path": path, "summary": summary}, err
}

func (p *program) dumpCommand() *cobra.Command {
	var o dump.Options
	cmd := &cobra.Command{
		Use:   api.DumpCommand,
		Short: "Print the unit's part of a dump as a .tar.gz, also while the agent is down",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return newDumper(p.unit, p.role).write(cmd.Context(), cmd.OutOrStdout(), o, p.unit.load())
		},
	}
	cmd.Flags().BoolVar(&o.Workloads, catalog.ParamWorkloadLogs, false, "also take the logs of pods outside kube-system")
	return cmd
}
