// Package vm runs the VMs of one model.
//
// A VM is a folder. Its record is written last and removed first, and QEMU runs
// only while there is one, so a folder without a record is rubbish.
package vm

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"coven/cli/coven-provider-qemu/internal/image"
	"coven/cli/coven-provider-qemu/internal/tool"
	"coven/cli/provider/plugin"
	"coven/shared/host"
)

// stepTimeout bounds a verb, apart from the image's build.
const stepTimeout = 10 * time.Minute

var tagPattern = regexp.MustCompile(`^[0-9a-f]{8}$`)

// Fleet is a model's VMs. Its methods are safe to call from several processes.
type Fleet struct {
	model    plugin.Model
	progress func(string)
}

// Open returns a model's VMs. It changes nothing.
func Open(model plugin.Model, progress func(string)) (Fleet, error) {
	if !tagPattern.MatchString(model.Tag) {
		return Fleet{}, fmt.Errorf("the model's tag %q is not eight hexadecimal digits", model.Tag)
	}
	if model.Dir == "" {
		return Fleet{}, errors.New("the request names no folder for the model")
	}
	var err error
	model.Dir, err = filepath.Abs(model.Dir)
	return Fleet{model: model, progress: progress}, err
}

func (f Fleet) top() string          { return filepath.Join(f.model.Dir, "qemu-"+f.model.Tag) }
func (f Fleet) dir(id string) string { return filepath.Join(f.top(), "machines", id) }

// locked runs a short change while no other process changes the model's VMs.
func (f Fleet) locked(ctx context.Context, change func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	unlock, err := tool.Lock(ctx, f.model.Dir)
	if err != nil {
		return err
	}
	defer unlock()
	return change(ctx)
}

// ids lists the VMs' folders.
func (f Fleet) ids() ([]string, error) {
	entries, err := os.ReadDir(f.dir(""))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var ids []string
	for _, entry := range entries {
		if entry.IsDir() {
			ids = append(ids, entry.Name())
		}
	}
	return ids, err
}

func (f Fleet) record(id string) string { return filepath.Join(f.dir(id), recordFile) }

func (f Fleet) machines() ([]machine, error) {
	ids, err := f.ids()
	if err != nil {
		return nil, err
	}
	var all []machine
	for _, id := range ids {
		switch m, err := host.Load[machine](f.record(id)); {
		case err == nil:
			all = append(all, m)
		case !errors.Is(err, fs.ErrNotExist):
			return nil, err
		}
	}
	return all, nil
}

// List returns the VMs, running or not.
func (f Fleet) List() ([]plugin.Machine, error) {
	all, err := f.machines()
	var list []plugin.Machine
	for _, m := range all {
		list = append(list, m.public())
	}
	return list, err
}

// Create makes a VM unless it exists, and powers it on unless it is. A new one
// boots img, and joins the host's bridge if one is named.
func (f Fleet) Create(ctx context.Context, order plugin.Order, img image.Image, bridge string) (plugin.Machine, error) {
	m, err := size(order)
	if err != nil {
		return plugin.Machine{}, err
	}
	if err := tool.Need(tool.QEMU, tool.Img); err != nil {
		return plugin.Machine{}, err
	}
	if !host.Exists(f.record(m.ID)) {
		// A wrong bridge is better refused before the build than after.
		if _, err := findNetwork(bridge); err != nil {
			return plugin.Machine{}, err
		}
		if err := img.Build(ctx, f.progress); err != nil {
			return plugin.Machine{}, err
		}
	}
	err = f.locked(ctx, func(ctx context.Context) error {
		old, err := host.Load[machine](f.record(m.ID))
		if err == nil {
			m = old
			return f.powerOn(ctx, m)
		}
		if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		m.Image, m.Bridge, m.Offline = filepath.Base(img.Dir), bridge, f.model.Offline
		if err := f.add(ctx, &m, order, img); err != nil {
			return errors.Join(err, f.remove(context.WithoutCancel(ctx), m.ID))
		}
		return nil
	})
	return m.public(), err
}

func (f Fleet) add(ctx context.Context, m *machine, order plugin.Order, img image.Image) error {
	dir := f.dir(m.ID)
	if err := errors.Join(f.remove(ctx, m.ID), os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	if err := img.Keep(ctx, filepath.Join(dir, m.imageFile(""))); err != nil {
		return err
	}
	overlay := host.Command(ctx, tool.Img.Name, "create", "-q", "-f", "qcow2", "-F", "qcow2", "-b", m.imageFile(image.Disk), diskFile, fmt.Sprint(m.DiskMiB, "M"))
	overlay.Dir = dir
	if _, err := host.Output(overlay); err != nil {
		return err
	}
	if m.Bridge != "" {
		// Other models learn that an address is taken from the tap, which comes later.
		unlock, err := tool.Lock(ctx, "/proc/self/ns/net")
		if err != nil {
			return err
		}
		defer unlock()
	}
	others, err := f.machines()
	if err != nil {
		return err
	}
	if err := m.connect(others); err != nil {
		return err
	}
	if m.HostKey, err = writeSeed(filepath.Join(dir, seedFile), *m, order); err != nil {
		return err
	}
	if err := host.Save(f.record(m.ID), *m); err != nil {
		return err
	}
	return f.powerOn(ctx, *m)
}

// Destroy deletes a VM with its disk. A missing one is no error.
func (f Fleet) Destroy(ctx context.Context, id string) error {
	if err := checkID(id); err != nil || !host.Exists(f.model.Dir) {
		return err
	}
	return f.locked(ctx, func(ctx context.Context) error { return f.remove(ctx, id) })
}

// DestroyAll deletes all that was made for the model. It reads no record, so a
// damaged one does not hold it up.
func (f Fleet) DestroyAll(ctx context.Context) error {
	if !host.Exists(f.model.Dir) {
		return nil
	}
	return f.locked(ctx, func(ctx context.Context) error {
		ids, err := f.ids()
		for _, id := range ids {
			err = errors.Join(err, f.remove(ctx, id))
		}
		if err != nil {
			return err
		}
		return os.RemoveAll(f.top())
	})
}

func (f Fleet) remove(ctx context.Context, id string) error {
	err := powerOff(ctx, f.dir(id))
	if err == nil {
		err = os.RemoveAll(f.record(id))
	}
	if err == nil {
		err = os.RemoveAll(f.dir(id))
	}
	if err != nil {
		return fmt.Errorf("cannot destroy machine %s: %w", id, err)
	}
	return nil
}
