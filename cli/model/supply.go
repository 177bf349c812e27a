package model

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"coven/shared/catalog"
	"coven/shared/host"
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

// meter shows how much of a stream of that size has been read.
type meter func(r io.Reader, size int64) io.Reader

func unmetered(r io.Reader, _ int64) io.Reader { return r }

func newMeter(progress Progress, unit ledger.Unit, machine string) meter {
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

// copyable is one of Coven's programs, beside coven.
type copyable struct {
	name, source string
	size         int64
}

func openCopyable(source string) (copyable, error) {
	info, err := os.Stat(source)
	if err != nil {
		return copyable{}, err
	}
	return copyable{info.Name(), source, info.Size()}, nil
}

func (h Home) openAgent(role catalog.Role) (copyable, error) {
	source, err := h.agent(role)
	if err != nil {
		return copyable{}, err
	}
	return openCopyable(source)
}

// place puts one of Coven's programs on a machine that lacks it or holds another
// build. It gets its name only once it is whole, and needs no tar.
func (m *Model) place(ctx context.Context, machine string, p copyable, show meter) error {
	target := host.Bin(p.name)
	if m.Machines.Remote.Has(machine) {
		if held, err := m.output(ctx, machine, nil, "sha256sum", target); err == nil {
			if sum, _, err := payload.Checksum(p.source); err != nil || bytes.HasPrefix(held, []byte(sum)) {
				return err
			}
		}
	}
	source, err := os.Open(p.source)
	if err != nil {
		return err
	}
	defer source.Close()
	// The transport guards the bytes, so only a copy that was cut short can differ.
	_, err = m.output(ctx, machine, show(source, p.size), "sh", "-ec", `mkdir -p "${0%/*}"; cat >"$1"
		[ "$(stat -c %s "$1")" = "$2" ] || { rm "$1"; echo 'the copy was cut short' >&2; exit 1; }
		chmod 755 "$1"; sync "$1"; mv "$1" "$0"`, target, host.Bin("."+p.name), fmt.Sprint(p.size))
	if err != nil {
		return fmt.Errorf("cannot copy %s to machine %s: %w", p.name, machine, err)
	}
	return nil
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
func (m *Model) supply(ctx context.Context, machine string, p *payload.Payload, role catalog.Role, dir string, show meter) error {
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
