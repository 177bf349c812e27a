package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/google/renameio/v2"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// packagesMount is where all of a model's machines mount one shared folder. It holds the offered
// repositories and some of apt's settings, which are empty until then. What is put there
// reaches running machines at once.
const packagesMount = "/srv/packages"

// aptLinks gives the place in a machine of each of those settings.
var aptLinks = map[string]string{
	"apt.conf":     "etc/apt/apt.conf.d/99offered",
	"preferences":  "etc/apt/preferences.d/offered",
	"sources.list": "etc/apt/sources.list.d/offered.list",
}

var repositoryPattern = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)

// OfferPackages makes a repository from BuildPackages an apt source of all the
// model's machines, now and later. It follows Prepare, and is safe to repeat.
func (p *Provider) OfferPackages(ctx context.Context, dir string) (err error) {
	defer func() { err = wrap("offer packages to the machines of model "+p.cfg.Model, err) }()
	if dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	if !repositoryPattern.MatchString(filepath.Base(dir)) || !exists(filepath.Join(dir, repositoryIndex)) {
		return fmt.Errorf("%s is not a repository that Coven built", dir)
	}
	if _, err := p.store().model(); err != nil {
		return err
	}
	return p.call(ctx, request{Op: opOffer, Packages: dir}, streams{})
}

func (h host) ensurePackagesDir() error {
	return buildFolder(h.store.packagesDir(), func(dir string) (err error) {
		for name := range aptLinks {
			err = errors.Join(err, writeFile(filepath.Join(dir, name), ""))
		}
		return errors.Join(err, os.Symlink("/bin/true", filepath.Join(dir, "py3compile")))
	})
}

// linkAptSettings has the apt of the machine image in dir read the shared folder.
func linkAptSettings(dir string) error {
	err := makeDir(filepath.Join(dir, packagesMount))
	for name, place := range aptLinks {
		link := filepath.Join(dir, place)
		err = errors.Join(err, makeDir(filepath.Dir(link)), os.Symlink(path.Join(packagesMount, name), link))
	}
	return err
}

func (h host) packagesDirMount() specs.Mount {
	return specs.Mount{Type: "bind", Source: h.store.packagesDir(), Destination: packagesMount, Options: []string{"bind", "ro"}}
}

func offer(ctx context.Context, st store, repository string) error {
	m, err := st.model()
	if err != nil {
		return err
	}
	if !exists(st.packagesDir()) {
		return errors.New("the model's set-up did not finish; destroy the model and deploy again")
	}
	unlock, err := lock(ctx, st.packagesDir(), unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer unlock()
	// The model has links or a copy of its own, so that the cache can be deleted.
	err = buildFolder(filepath.Join(st.packagesDir(), filepath.Base(repository)), func(dir string) error {
		if quietly(command(ctx, "cp", "--recursive", "--link", repository+"/.", dir)) == nil {
			return nil
		}
		return quietly(command(ctx, "cp", "--recursive", "--remove-destination", "--preserve=mode", "--reflink=auto", repository+"/.", dir))
	})
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(st.packagesDir())
	if err != nil {
		return err
	}
	var repositories []string
	for _, entry := range entries {
		if entry.IsDir() && repositoryPattern.MatchString(entry.Name()) {
			repositories = append(repositories, entry.Name())
		}
	}
	for name, content := range aptSettings(repositories, m.Offline) {
		err = errors.Join(err, renameio.WriteFile(filepath.Join(st.packagesDir(), name), []byte(content), 0o644,
			renameio.WithTempDir(st.packagesDir()), renameio.IgnoreUmask()))
	}
	return err
}

func aptSettings(repositories []string, offline bool) map[string]string {
	var sources strings.Builder
	for _, name := range repositories {
		// The host's apt checked the distribution's signatures.
		fmt.Fprintf(&sources, "deb [trusted=yes] file:%s ./\n", path.Join(packagesMount, name))
	}
	// Killing a machine loses no write, so dpkg need not sync each file.
	conf := `DPkg::Options:: "--force-unsafe-io";` + "\n"
	// Compiling every Python module would take most of the time. The shared folder's
	// py3compile does nothing, and Python compiles a module when it is first used.
	conf += `DPkg::Path "` + packagesMount + ":" + systemPath + `";` + "\n"
	if offline {
		conf += `Dir::Etc::SourceList "` + packagesMount + `/sources.list";` + "\n" + `Dir::Etc::SourceParts "/dev/null";` + "\n"
	}
	return map[string]string{
		"apt.conf":     conf,
		"sources.list": sources.String(),
		// A machine that reaches a mirror still downloads nothing that is here.
		"preferences": "Package: *\nPin: origin \"\"\nPin-Priority: 600\n",
	}
}
