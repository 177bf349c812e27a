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

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/dump"
	"coven/shared/ledger"
)

// keptDumps is how many archives of the dump action stay on the machine.
const keptDumps = 3

// dumper collects a unit's part. It takes no lock, since a dump is wanted most when something is stuck.
type dumper struct {
	*Unit
	role Role
}

func (d dumper) machine() dump.Machine { return dump.Machine{Role: d.Role, Root: "/"} }

// write sends the part. unloaded is why the unit's state could not be read, if so.
func (d dumper) write(ctx context.Context, w io.Writer, o dump.Options, unloaded error) error {
	ctx, cancel := context.WithTimeout(ctx, dump.Timeout)
	defer cancel()
	p := dump.NewPart(w, d.machine().Redactor())
	if unloaded != nil {
		p.Gap("the unit's state: %v", unloaded)
	} else {
		// Across a partition, each unit has a view of its own.
		v := d.Store.View()
		p.JSON("ledger.json", v.Ledger)
		p.JSON("relations.json", v.Records)
		if d.role.Dump != nil {
			d.role.Dump(ctx, p)
		}
	}
	d.machine().Collect(ctx, p, o)
	return p.Close()
}

func (d dumper) action(pool membership) Action {
	return func(ctx context.Context, args catalog.Args, _ func(string)) (api.Results, error) {
		return d.archive(ctx, dump.Options{Workloads: args.Bool(catalog.ParamWorkloadLogs)}, pool.Alive())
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
	scratch := d.Path("dumps", "scratch")
	// One that was killed may have left it.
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
	err = errors.Join(folder.Add(d.Name, r), r.Close())
	if writer.Wait(); err != nil {
		return nil, fmt.Errorf("cannot dump %s: %w", d.Name, err)
	}
	now := time.Now().UTC()
	lost := func(unit ledger.Unit) bool { return !slices.Contains(alive, unit) }
	summary, err := folder.Finish(dump.Model{View: d.Store.View(), Lost: lost}, d.machine().Redactor(), now)
	if err != nil {
		return nil, err
	}
	name := "coven-dump-" + strings.ReplaceAll(string(d.Name), "/", "-") + now.Format("-20060102-150405")
	path := d.Path("dumps", name+".tar.gz")
	if err := pack(folder, path, name); err != nil {
		return nil, fmt.Errorf("cannot write %s: %w", path, err)
	}
	// The pattern is well formed, which is all that Glob can object to.
	older, _ := filepath.Glob(d.Path("dumps", "*.tar.gz"))
	older = slices.DeleteFunc(older, func(other string) bool { return other == path })
	for _, old := range older[:max(0, len(older)+1-keptDumps)] {
		err = errors.Join(err, os.Remove(old))
	}
	return api.Results{"path": path, "summary": summary}, err
}

func pack(folder *dump.Folder, path, top string) error {
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return err
	}
	if err = folder.Pack(file, top); err == nil {
		err = file.CloseAtomicallyReplace()
	}
	return errors.Join(err, file.Cleanup())
}

func (p *program) dumpCommand() *cobra.Command {
	var o dump.Options
	cmd := &cobra.Command{
		Use:   api.DumpCommand,
		Short: "Print the unit's part of a dump as a .tar.gz, also while the agent is down",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return dumper{p.unit, p.role}.write(cmd.Context(), cmd.OutOrStdout(), o, p.unit.load())
		},
	}
	cmd.Flags().BoolVar(&o.Workloads, catalog.ParamWorkloadLogs, false, "also take the logs of pods outside kube-system")
	return cmd
}
