package debian

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"coven/shared/host"
)

func command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := host.Command(ctx, name, args...)
	cmd.Env = append(cmd.Env, "LC_ALL=C")
	return cmd
}

// Download has apt fetch and verify the named packages and their dependencies, apart from those installed in
// status, the text of a dpkg status file. apt uses work as its root, so it changes nothing on the host.
func (d Distribution) Download(ctx context.Context, work, status string, names []string) ([]string, error) {
	sources, err := d.Sources(ctx)
	if err != nil {
		return nil, err
	}
	return DownloadFrom(ctx, sources, work, status, names)
}

// DownloadFrom is Download with the text of another sources.list.
func DownloadFrom(ctx context.Context, sources, work, status string, names []string) ([]string, error) {
	var errs []error
	for _, dir := range []string{"etc/apt/apt.conf.d", "etc/apt/preferences.d", "var/lib/apt/lists/partial", "var/lib/dpkg", "var/cache/apt/archives/partial"} {
		errs = append(errs, os.MkdirAll(filepath.Join(work, dir), 0o755))
	}
	if strings.ContainsAny(work, "\"\n") {
		return nil, fmt.Errorf("apt cannot work in %q; set COVEN_CACHE to a path without quotes", work)
	}
	settings := fmt.Sprintf(`Dir "%s"; Dir::State::status "%[1]s/var/lib/dpkg/status"; Acquire::Retries "3"; Acquire::Languages "none";`+"\n", work)
	errs = append(errs,
		os.WriteFile(filepath.Join(work, "apt.conf"), []byte(settings), 0o644),
		os.WriteFile(filepath.Join(work, "etc/apt/sources.list"), []byte(sources), 0o644),
		os.WriteFile(filepath.Join(work, "var/lib/dpkg/status"), []byte(status), 0o644))
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	env := append(Proxies(ctx), "APT_CONFIG="+filepath.Join(work, "apt.conf"))
	for _, args := range [][]string{
		{"update", "--error-on=any"},
		// An earlier attempt may have fetched versions that the mirror has since replaced.
		{"autoclean"},
		append([]string{"install", "--download-only", "--yes", "--no-install-recommends"}, names...),
	} {
		cmd := command(ctx, "apt-get", args...)
		cmd.Dir, cmd.Env = work, append(cmd.Env, env...)
		if _, err := host.Output(cmd); err != nil {
			return nil, fmt.Errorf("%w; check that \"sudo apt-get update\" works on this host", err)
		}
	}
	archives := filepath.Join(work, "var/cache/apt/archives")
	entries, err := os.ReadDir(archives)
	var debs []string
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), ".deb") {
			debs = append(debs, filepath.Join(archives, entry.Name()))
		}
	}
	return debs, err
}
