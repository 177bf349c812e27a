//go:build cluster

package provider

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"coven/cli/provider"
	"coven/cli/provider/local"
)

const nobody = 65534

// TestAsUser goes through the real sudo. The rule that lets nobody run the
// helper exists only in a mount namespace of the test's.
func TestAsUser(t *testing.T) {
	top, err := os.MkdirTemp("", "coven-user-")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(top)) })
	self, err := os.Executable()
	must(t, err)
	home, program, sudoers := filepath.Join(top, "home"), filepath.Join(top, "test"), filepath.Join(top, "sudoers")
	image, runc, dir := filepath.Join(top, "image"), filepath.Join(top, "runc"), filepath.Join(home, "my model")
	for from, to := range map[string]string{self: program, setup.Image: image, setup.Runc: runc} {
		onHost(t, "install", from, to)
	}
	rules := fmt.Sprintf("Defaults !fqdn, !syslog, !pam_session, use_pty\nnobody ALL = NOPASSWD: /usr/bin/true, %s %s\n", program, local.HelperCommand)
	must(t, errors.Join(os.WriteFile(sudoers, []byte(rules), 0o440), os.Chmod(top, 0o755), os.Mkdir(home, 0o700), os.Chown(home, nobody, nobody)))
	m := &model{Provider: local.Open(local.Config{Dir: dir}), dir: dir}
	t.Cleanup(func() { m.destroy(t) })

	const script = `mount --bind "$1" /etc/sudoers; shift; umask 077; exec setpriv --reuid=65534 --regid=65534 --clear-groups "$@"`
	cmd := exec.CommandContext(t.Context(), "unshare", "--mount", "sh", "-ec", script, "sh", sudoers, program, "as-user", dir, image, runc)
	cmd.Dir, cmd.Stdout, cmd.Stderr = top, t.Output(), t.Output()
	// Only root may write to the sandbox's TMPDIR.
	tmp := filepath.Join(top, "tmp")
	must(t, errors.Join(os.Mkdir(tmp, 0o700), os.Chown(tmp, nobody, nobody)))
	cmd.Env = append(os.Environ(), "TMPDIR="+tmp)
	must(t, cmd.Run())
	if left, err := os.ReadDir(home); err != nil || len(left) > 0 {
		t.Errorf("the user's home holds %v, %v", left, err)
	}
}

// userRole takes the same arguments as deployRole.
func userRole(args []string) error {
	ctx := context.Background()
	release, err := local.Elevate(ctx)
	if err != nil {
		return err
	}
	defer release()
	if err := deployRole(args); err != nil {
		return err
	}
	m := &model{Provider: local.Open(local.Config{Model: "default", Dir: args[0]}), dir: args[0]}
	return errors.Join(useAsUser(ctx, m), m.Destroy(ctx))
}

func useAsUser(ctx context.Context, m *model) error {
	if err := errors.Join(m.Act(ctx, "1", provider.Stop), m.Act(ctx, "0", provider.Isolate)); err != nil {
		return err
	}
	if listed, err := m.Machines(ctx); err != nil || len(listed) != 2 || !listed[0].Running || listed[1].Running {
		return errors.Join(fmt.Errorf("listed %v", listed), err)
	}
	if modes, err := m.try(ctx, "0", "stat -c %a / /etc /var /etc/resolv.conf | xargs"); modes != "755 755 755 644" {
		return errors.Join(fmt.Errorf("the user's umask reached the machine: %s", modes), err)
	}
	if err := offerDemo(ctx, m); err != nil {
		return err
	}
	if _, err := m.try(ctx, "0", installDemo); err != nil {
		return err
	}
	_, err := m.try(ctx, "0", "exit 3")
	if exit, ok := errors.AsType[*provider.ExitError](err); !ok || exit.Code != 3 {
		return errors.Join(errors.New("exit status 3 was lost"), err)
	}
	logf := func(format string, args ...any) { _, _ = fmt.Printf(format, args...) }
	return errors.Join(upload(ctx, m, logf), cancelCommand(ctx, m), checkOwner(m.dir))
}

func checkOwner(dir string) error {
	return filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if path == filepath.Join(dir, "disks") {
			return fs.SkipDir
		}
		if err != nil {
			return err
		}
		if st, ok := info.Sys().(*syscall.Stat_t); !ok || st.Uid != nobody {
			return fmt.Errorf("%s is not the user's", path)
		}
		return nil
	})
}
