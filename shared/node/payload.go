package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sync/errgroup"

	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/network"
	"coven/shared/payload"
)

// OpenPayload opens the machine's copy of a payload.
func OpenPayload(id string) (*payload.Payload, error) {
	pl, err := payload.Open(host.PayloadDir(id))
	if err == nil && pl.ID != id {
		err = fmt.Errorf("%s holds payload %.12s, and the spec names %.12s", pl.Dir, pl.ID, id)
	}
	if err != nil {
		return nil, phase.Blocked("%v; copy the model's payload there, or replace the unit", err)
	}
	return pl, nil
}

// localPayloads lists the machine's copies. A copy gets its manifest last, so one that opens is complete.
func localPayloads() (have []*payload.Payload) {
	for _, dir := range host.Glob(host.PayloadsDir + "/*") {
		if pl, err := payload.Open(dir); err == nil {
			have = append(have, pl)
		}
	}
	return have
}

// fileStamp changes whenever a file's content may have. A new hard link moves
// the change time, so that is left out.
type fileStamp struct {
	inode, size, modified int64
	mode                  os.FileMode
	sha256                string
}

func stampFile(name string, f payload.File) fileStamp {
	info, err := os.Lstat(name)
	if err != nil {
		return fileStamp{}
	}
	return fileStamp{int64(info.Sys().(*syscall.Stat_t).Ino), info.Size(), info.ModTime().UnixNano(), info.Mode(), f.SHA256}
}

// installedAt is where a program of the payload runs from; "" for other files.
func installedAt(f payload.File) string {
	switch dir, name := path.Split(f.Path); dir {
	case "bin/":
		return host.Bin(name)
	case "cni/":
		return filepath.Join(network.BinDir, name)
	}
	return ""
}

// Payloads verifies the machine's copies of payloads, and installs their programs.
type Payloads struct {
	Role catalog.Role

	// verified has the stamp that each file had when its checksum last matched.
	verified map[string]fileStamp
}

// Phase installs the programs of the pass's setup.
func (ps *Payloads) Phase() phase.Phase {
	return phase.Phase{Name: "payload", Summary: "Verify the payload by checksum and install its programs", Run: ps.installPayload, Renders: true}
}

// payloadFile is a file, with the payload that it comes from.
type payloadFile struct {
	payload.File
	from *payload.Payload
}

// partOf picks the payload that a setup takes a file from.
func partOf(f payload.File, s ledger.Setup) string {
	switch strings.TrimSuffix(path.Base(f.Path), ".tar") {
	case "etcd":
		return s.Etcd
	case "kube-apiserver":
		return s.ControlPlane
	case "kube-controller-manager", "kube-scheduler":
		return s.Controllers
	}
	return s.Node
}

// files verifies the payloads of a setup, and lists the files that it takes from them.
func (ps *Payloads) files(s ledger.Setup) (files []payloadFile, err error) {
	for _, id := range slices.Compact(s.List()) {
		pl, err := OpenPayload(id)
		if err != nil {
			return nil, err
		}
		// The phase of Parts fetches and checks the add-ons' files.
		own := slices.DeleteFunc(pl.ForRole(ps.Role), func(f payload.File) bool { return f.Part != "" })
		if err := ps.verify(pl, own); err != nil {
			return nil, phase.Blocked("%v; copy the file again from the model's payload, or replace the unit", err)
		}
		for _, f := range own {
			if partOf(f, s) == id {
				files = append(files, payloadFile{f, pl})
			}
		}
	}
	return files, nil
}

func (ps *Payloads) installPayload(_ context.Context, p *phase.Pass) error {
	files, err := ps.files(p.Setup)
	if err != nil {
		return err
	}
	wanted := runtimeOf(p).installs
	for _, f := range files {
		if f.from.ID == p.Setup.Node {
			p.Record.Applied.Kubernetes = f.from.Kubernetes
		}
		source, target := f.from.Path(f.Path), installedAt(f.File)
		if target == "" || !wanted(f.Path) || ps.isInstalled(f.File, source, target) {
			continue
		}
		if err := p.Replace(target, "install "+target, func() error { return install(source, target) }); err != nil {
			return err
		}
		// On an overlay, a file gets another inode with its first link.
		now, was := stampFile(source, f.File), ps.verified[source]
		if was.inode = now.inode; was == now {
			ps.verified[source] = now
		}
	}
	return nil
}

// verify hashes the files that changed since this process last did.
func (ps *Payloads) verify(pl *payload.Payload, files []payload.File) error {
	var g errgroup.Group
	g.SetLimit(runtime.NumCPU())
	stamps := make([]fileStamp, len(files))
	for i, f := range files {
		if stamps[i] = stampFile(pl.Path(f.Path), f); stamps[i] == (fileStamp{}) || stamps[i] != ps.verified[pl.Path(f.Path)] {
			g.Go(func() error { return pl.Verify(f) })
		}
	}
	if err := g.Wait(); err != nil {
		return err
	}
	for i, f := range files {
		ps.verified[pl.Path(f.Path)] = stamps[i]
	}
	return nil
}

const programMode = 0o755

func (ps *Payloads) isInstalled(f payload.File, source, target string) bool {
	stamp := stampFile(target, f)
	if stamp.mode != programMode {
		return false
	}
	if stamp == stampFile(source, f) || stamp == ps.verified[target] {
		return true
	}
	f.Path = filepath.Base(target)
	if (&payload.Payload{Dir: filepath.Dir(target)}).Verify(f) != nil {
		return false
	}
	ps.verified[target] = stamp
	return true
}

// install links a program into Coven's own folder, which saves the disk and the
// time of a copy. The plugins' folder is shared with other installers, which
// write over files in place, so there it copies: a link would let them damage the payload.
func install(source, target string) error {
	if filepath.Dir(target) == host.BinDir {
		temp := filepath.Join(host.BinDir, "."+filepath.Base(target))
		if errors.Join(os.RemoveAll(temp), os.Chmod(source, programMode), os.Link(source, temp)) == nil {
			return errors.Join(os.Rename(temp, target), os.RemoveAll(temp))
		}
	}
	data, err := os.ReadFile(source)
	if err != nil {
		return fmt.Errorf("cannot install %s: %w", target, err)
	}
	return host.File{Path: target, Data: data, Mode: programMode}.Write()
}
