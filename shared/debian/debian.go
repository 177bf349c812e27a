// Package debian fetches packages from the sources of the host's distribution, without needing root.
package debian

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"coven/shared/host"
)

// Distribution is the Debian or Ubuntu release that the host is or derives from.
type Distribution struct{ ID, Codename string }

// Host returns the distribution of this host.
func Host() (Distribution, error) {
	release, err := os.ReadFile("/etc/os-release")
	if err != nil {
		return Distribution{}, err
	}
	return parseDistribution(string(release))
}

func parseDistribution(osRelease string) (Distribution, error) {
	field := func(key string) string {
		for line := range strings.Lines(osRelease) {
			if value, ok := strings.CutPrefix(line, key+"="); ok {
				return strings.Trim(value, "\"' \n")
			}
		}
		return ""
	}
	for _, d := range []Distribution{
		{"ubuntu", field("UBUNTU_CODENAME")},
		{"debian", field("DEBIAN_CODENAME")},
		{field("ID"), field("VERSION_CODENAME")},
	} {
		if d.Codename != "" && (d.ID == "debian" || d.ID == "ubuntu") {
			return d, nil
		}
	}
	return Distribution{}, fmt.Errorf("this needs a Debian or Ubuntu release, and this host runs %q", field("PRETTY_NAME"))
}

// Origin is the name that the distribution gives itself.
func (d Distribution) Origin() string { return strings.ToUpper(d.ID[:1]) + d.ID[1:] }

const targetFormat = "$(ORIGIN)|$(SOURCESENTRY)|$(REPO_URI)|$(RELEASE)|$(COMPONENT)"

// Sources returns a sources.list with the distribution's own entries.
func (d Distribution) Sources(ctx context.Context) (string, error) {
	// Until "apt-get update" has run, apt lists only sources without their origin.
	for _, flags := range [][]string{nil, {"--no-release-info"}} {
		args := append([]string{"indextargets", "--format", targetFormat}, flags...)
		targets, err := host.Output(command(ctx, "apt-get", append(args, "Identifier: Packages")...))
		if err != nil {
			return "", err
		}
		if list := d.ownSources(targets); list != "" {
			return list, nil
		}
	}
	return "", errors.New("apt has no source for " + d.Origin() + " " + d.Codename + "; add one and run \"sudo apt-get update\"")
}

// ownSources builds a sources.list from those lines in targetFormat that are the distribution's own. It returns ""
// unless the release's main component is among them.
func (d Distribution) ownSources(targets string) string {
	suites := []string{d.Codename, d.Codename + "-updates", d.Codename + "-security"}
	var lines []string
	complete := false
	for line := range strings.Lines(targets) {
		fields := strings.Split(strings.TrimSpace(line), "|")
		if len(fields) != 5 {
			continue
		}
		origin, entry, uri, suite, component := fields[0], fields[1], firstMirror(fields[2]), fields[3], fields[4]
		file, _, _ := strings.Cut(filepath.Base(entry), ":")
		unknown := origin == "" || origin == "$(ORIGIN)"
		own := origin == d.Origin() || unknown && (file == "sources.list" || file == d.ID+".sources")
		if !own || !strings.HasPrefix(uri, "http") || !slices.Contains(suites, suite) || component != "main" && component != "universe" {
			continue
		}
		complete = complete || suite == d.Codename && component == "main"
		source := fmt.Sprintf("deb [signed-by=/usr/share/keyrings/%s-archive-keyring.gpg] %s %s %s\n", d.ID, uri, suite, component)
		if !slices.Contains(lines, source) {
			lines = append(lines, source)
		}
	}
	if !complete {
		return ""
	}
	return strings.Join(lines, "")
}

// firstMirror replaces a mirror+file URI, as cloud images use, with the first mirror in its list. Coven's machines
// do not have that file.
func firstMirror(uri string) string {
	path, ok := strings.CutPrefix(uri, "mirror+file:")
	if !ok {
		return uri
	}
	list, _ := os.ReadFile(filepath.Clean(path)) // The caller leaves out what stays unresolved.
	for line := range strings.Lines(string(list)) {
		if strings.HasPrefix(line, "http") {
			return strings.Fields(line)[0]
		}
	}
	return uri
}

// Proxies returns the proxy variables that match the host's apt. Neither
// sudo nor mmdebstrap passes on the host's settings.
func Proxies(ctx context.Context) []string {
	var env []string
	for _, name := range []string{"http_proxy", "https_proxy", "no_proxy"} {
		value := os.Getenv(name)
		if scheme := strings.TrimSuffix(name, "_proxy"); scheme != "no" {
			// If apt-config fails, so does the listing of sources, which says why.
			set, _ := host.Output(command(ctx, "apt-config", "dump", "--format", "%v%n", "Acquire::"+scheme+"::Proxy"))
			if first, _, _ := strings.Cut(set, "\n"); strings.Contains(first, "://") {
				value = first
			}
		}
		if value != "" {
			env = append(env, name+"="+value)
		}
	}
	return env
}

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
	return downloadedFiles(work)
}

func downloadedFiles(work string) (debs []string, err error) {
	archives := filepath.Join(work, "var/cache/apt/archives")
	entries, err := os.ReadDir(archives)
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), ".deb") {
			debs = append(debs, filepath.Join(archives, entry.Name()))
		}
	}
	return debs, err
}
