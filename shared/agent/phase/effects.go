package phase

import (
	"os"
	"slices"

	"coven/shared/host"
)

// Effects is what a pass did to the machine, or in a dry run would do.
type Effects struct {
	// Files were written or removed.
	Files []string `json:"files,omitempty"`
	// Restarts names components, such as "kubelet" and "kube-apiserver".
	Restarts []string `json:"restarts,omitempty"`
	// Others describes the changes that are neither files nor restarts.
	Others []string `json:"others,omitempty"`
	// Changes counts them all.
	Changes int `json:"changes"`
	// Drain is why the node must be drained first. It is empty if no drain is needed.
	Drain string `json:"drain,omitempty"`
}

func note(list *[]string, name string) {
	if i, found := slices.BinarySearch(*list, name); !found {
		*list = slices.Insert(*list, i, name)
	}
}

// Change makes one change to the machine or the cluster. what describes it in the imperative,
// such as "write /etc/hosts".
func (p *Pass) Change(what string, do func() error) error {
	note(&p.Effects.Others, what)
	return p.change(what, do)
}

func (p *Pass) change(what string, do func() error) error {
	p.Effects.Changes++
	p.Announce(p.phase, what)
	if p.DryRun {
		return nil
	}
	return do()
}

// Restarts records a restart that follows from another change, such as a new static pod.
func (p *Pass) Restarts(component string) { note(&p.Effects.Restarts, component) }

// Restart is like Change, for a change that restarts a component.
func (p *Pass) Restart(component, what string, do func() error) error {
	p.Restarts(component)
	return p.change(what, do)
}

// Replace is like Change, for a change that gives a file new content.
func (p *Pass) Replace(path, what string, do func() error) error {
	note(&p.Effects.Files, path)
	return p.change(what, do)
}

// Write installs each file that differs from what is there.
func (p *Pass) Write(files ...host.File) error {
	for _, f := range files {
		if f.Matches() {
			continue
		}
		p.rememberDryRun(f.Path, f.Data)
		if err := p.Replace(f.Path, "write "+f.Path, f.Write); err != nil {
			return err
		}
	}
	return nil
}

// Remove deletes each path that exists, with all that is under it.
func (p *Pass) Remove(paths ...string) error {
	for _, path := range paths {
		if !host.Exists(path) {
			continue
		}
		p.rememberDryRun(path, nil)
		if err := p.Replace(path, "remove "+path, func() error { return os.RemoveAll(path) }); err != nil {
			return err
		}
	}
	return nil
}

func (p *Pass) rememberDryRun(path string, data []byte) {
	if !p.DryRun {
		return
	}
	if p.dryRunFiles == nil {
		p.dryRunFiles = map[string][]byte{}
	}
	p.dryRunFiles[path] = data
}

// Read returns a file as the pass has left it, or in a dry run would have. A
// missing file has no bytes.
func (p *Pass) Read(path string) []byte {
	if data, ok := p.dryRunFiles[path]; ok {
		return data
	}
	return host.Content(path)
}
