package model

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/install"
	"coven/shared/ledger"
	"coven/shared/payload"
)

// counted tells of each read.
type counted struct {
	io.Reader
	read func(n int)
}

func (c counted) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.read(n)
	return n, err
}

func unmetered(r io.Reader, _ int64) io.Reader { return r }

func newMeter(progress Progress, unit ledger.Unit, machine string) install.Meter {
	every := 5 * time.Second
	if progress.Live() {
		every = pollEvery
	}
	return func(r io.Reader, size int64) io.Reader {
		var sent int64
		shown := time.Now()
		return counted{r, func(n int) {
			if sent += int64(n); time.Since(shown) >= every {
				shown = time.Now()
				progress.Set(string(unit), fmt.Sprintf("copying to machine %s: %d of %d MiB", machine, min(sent, size)>>20, size>>20))
			}
		}}
	}
}

func (h Home) openAgent(role catalog.Role) (install.Program, error) {
	source, err := h.agent(role)
	if err != nil {
		return install.Program{}, err
	}
	return install.Open(source)
}

// installer installs and replaces Coven's programs on a machine.
func (m *Model) installer(machine string) install.Machine {
	return install.Machine{ID: machine, Run: func(ctx context.Context, stdin io.Reader, args ...string) ([]byte, error) {
		return m.output(ctx, machine, stdin, args...)
	}}
}

// lacks prints the files, given as "SHA256 PATH" lines, that the folder $0 lacks.
// It first links those that another payload, in $1, has.
const lacks = `holds() { [ -f "$1" ] && [ "$(sha256sum <"$1")" = "$sum  -" ]; }
while read -r sum name; do
	holds "$0/$name" && continue
	for twin in "$1"/*/"$name"; do
		holds "$twin" && mkdir -p "$(dirname "$0/$name")" && ln -f "$twin" "$0/$name" && continue 2
	done
	echo "$name"
done`

// supply makes dir on a machine a copy of a role's part of a payload. The manifest
// comes last, so a copy that has it is whole.
func (m *Model) supply(ctx context.Context, machine string, p *payload.Payload, role catalog.Role, dir string, show install.Meter) error {
	wanted := p.ForRole(role)
	// On this host a copy costs no more than a checksum.
	if m.Machines.Remote.Has(machine) {
		var list bytes.Buffer
		for _, f := range wanted {
			fmt.Fprintln(&list, f.SHA256, f.Path)
		}
		out, err := m.output(ctx, machine, &list, "sh", "-c", lacks, dir, host.PayloadsDir)
		if err != nil {
			return fmt.Errorf("cannot tell what machine %s lacks: %w", machine, err)
		}
		lacking := strings.Split(string(out), "\n")
		wanted = slices.DeleteFunc(wanted, func(f payload.File) bool { return !slices.Contains(lacking, f.Path) })
	}
	var size int64
	for _, f := range wanted {
		size += f.Size
	}
	return m.send(ctx, machine, payloadFiles(p, wanted, dir), show, size)
}
