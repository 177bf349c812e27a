package attach

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"time"

	"coven/shared/host"
	"coven/shared/storage"
	"coven/shared/storage/coven-ceph/internal/mounts"
	"coven/shared/storage/coven-ceph/internal/volume"
)

// The driver's commands that its units run.
const (
	// ServeCommand takes the path of a stored Export.
	ServeCommand   = "serve-image"
	ReleaseCommand = "release"
)

// Export tells an image's FUSE server what to do.
type Export struct {
	Config storage.Config `json:"config"`
	Handle volume.Handle  `json:"handle"`
	// File is where the server shows the image.
	File string `json:"file"`
	// ClientFile is where the server writes its Ceph client name, which owns the image's lock.
	ClientFile string `json:"clientFile"`
}

// serveImage starts the image's FUSE server, and returns the Ceph client name that owns the lock.
func (m *Machine) serveImage(ctx context.Context, r *record) (string, error) {
	export := Export{m.Config, r.Handle, filepath.Join(r.file("fuse"), r.imageFile()), r.file("client")}
	if err := host.Save(r.file("export.json"), export); err != nil {
		return "", err
	}
	if err := r.startServer(ctx, "notify", m.Program, ServeCommand, r.file("export.json")); err != nil {
		return "", err
	}
	return readLine(export.ClientFile), nil
}

func (m *Machine) serveFolder(ctx context.Context, r *record, options mounts.Options) error {
	if len(options.Data) > 0 {
		slog.Warn("ceph-fuse does without the kernel client's mount options", "volume", r.Handle, "count", len(options.Data))
	}
	if err := host.Secret(r.file("key"), []byte(m.Config.Key)).Write(); err != nil {
		return err
	}
	err := r.startServer(ctx, "exec", "ceph-fuse", "-f", "--conf=/dev/null", "--id="+m.Config.User,
		"--keyfile="+r.file("key"), "--keyring=/dev/null", "--mon_host="+strings.Join(m.Config.Monitors, ","),
		"--client_fs="+r.Handle.Store, "--client_mountpoint="+r.Handle.Path(),
		"--log_file=", "--admin_socket=", "--pid_file=",
		// The kernel then checks permissions. Unlike ceph-fuse, it knows a pod's groups and capabilities.
		"--fuse_default_permissions=true", r.Staging)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, 90*time.Second, fmt.Errorf(`ceph-fuse gets no answer; see "ceph fs status %s"`, r.Handle.Store))
	defer cancel()
	mounted := false
	err = r.withServer(ctx, func(s server) error {
		return poll(ctx, func() (bool, error) {
			own, err := r.readMounts()
			mounted = own.At(r.Staging) != nil
			return mounted || s.exited(), err
		})
	})
	if err == nil && !mounted {
		err = fmt.Errorf("ceph-fuse ended: %s", r.lastLogLine(ctx))
	}
	return err
}
