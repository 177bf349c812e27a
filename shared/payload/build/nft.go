package build

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/mod/semver"

	"coven/shared/host/linker"
	"coven/shared/payload"
)

// oldestNft is the oldest release that kube-proxy accepts.
const oldestNft = "v1.0.1"

// iptablesProgram is the iptables that works through nftables.
const iptablesProgram = "xtables-nft-multi"

// protocols lets nft resolve the protocol names in kube-proxy's rules.
const protocols = "ip 0\nicmp 1\ntcp 6\nudp 17\nipv6-icmp 58\nsctp 132\n"

// nft is the build host's nft and iptables, with all that they need to run in an image.
type nft struct {
	files       []layerFile
	libraryDirs []string
	digest      string
}

func findNft(ctx context.Context) (nft, error) {
	// The fixed folders come first, so that the cache key is the same with and without sudo: a user's PATH often lacks them.
	for _, name := range []string{"/usr/sbin/nft", "/sbin/nft", "nft"} {
		if path, err := exec.LookPath(name); err == nil {
			n, err := packNft(ctx, path)
			if err != nil {
				return nft{}, fmt.Errorf("%s cannot go into kube-proxy's image: %w", path, err)
			}
			return n, nil
		}
	}
	return nft{}, errors.New("nft is not installed, and kube-proxy's image needs it; run: sudo apt-get install nftables iptables")
}

func packNft(ctx context.Context, path string) (nft, error) {
	banner, err := ask(ctx, []string{}, path, "--version")
	if err != nil {
		return nft{}, err
	}
	if words := strings.Fields(banner); len(words) > 1 && semver.IsValid(words[1]) && semver.Compare(words[1], oldestNft) < 0 {
		return nft{}, fmt.Errorf("it is %s and kube-proxy needs %s; build on Debian 12, Ubuntu 22.04 or newer", words[1], oldestNft)
	}
	n := nft{files: nftFiles(path)}
	libraries, err := sharedLibraries(path)
	if err != nil {
		return nft{}, err
	}
	files, more, err := packIptables(filepath.Dir(path))
	if err != nil {
		return nft{}, err
	}
	n.files, libraries = append(n.files, files...), slices.Compact(slices.Sorted(slices.Values(append(libraries, more...))))
	for _, library := range libraries {
		n.files = append(n.files, layerFile{path: library, mode: 0o755, source: library})
		if dir := filepath.Dir(library); !slices.Contains(n.libraryDirs, dir) {
			n.libraryDirs = append(n.libraryDirs, dir)
		}
	}
	var contents []string
	for _, f := range n.files {
		content := f.text + f.link
		if f.source != "" {
			if content, _, err = payload.Checksum(f.source); err != nil {
				return nft{}, err
			}
		}
		contents = append(contents, f.path, content)
	}
	n.digest = digest(contents)
	return n, nil
}

func nftFiles(program string) []layerFile {
	return []layerFile{
		{path: "/usr/sbin/nft", mode: 0o755, source: program},
		{path: "/etc/protocols", mode: 0o644, text: protocols},
	}
}

func iptablesFiles(program string) []layerFile {
	files := []layerFile{{path: "/usr/sbin/" + iptablesProgram, mode: 0o755, source: program}}
	for _, name := range []string{"iptables", "iptables-save", "iptables-restore", "ip6tables", "ip6tables-save", "ip6tables-restore"} {
		files = append(files, layerFile{path: "/usr/sbin/" + name, link: iptablesProgram})
	}
	return files
}

// packIptables returns the files and libraries of the iptables that is in dir, beside nft.
func packIptables(dir string) (files []layerFile, libraries []string, err error) {
	program := filepath.Join(dir, iptablesProgram)
	if libraries, err = sharedLibraries(program); err != nil {
		return nil, nil, fmt.Errorf("iptables must be beside it: %w; run: sudo apt-get install iptables", err)
	}
	files = iptablesFiles(program)
	// iptables loads each match and target as a plug-in, which the ELF headers do not list. The glob patterns are valid.
	plugins, _ := filepath.Glob("/usr/lib/*/xtables/*.so")
	flat, _ := filepath.Glob("/usr/lib*/xtables/*.so")
	for _, plugin := range append(plugins, flat...) {
		files = append(files, layerFile{path: plugin, mode: 0o644, source: plugin})
	}
	// The match that spreads a Service's traffic needs libm.
	for _, library := range libraries {
		if filepath.Base(library) == "libc.so.6" {
			return files, append(libraries, filepath.Join(filepath.Dir(library), "libm.so.6")), nil
		}
	}
	return files, libraries, nil
}

// sharedLibraries returns the program's loader and all that it loads.
func sharedLibraries(program string) ([]string, error) {
	libraries, err := linker.Libraries("/", program)
	for _, library := range libraries {
		// Before glibc 2.34, reading /etc/protocols takes a plug-in that the ELF headers do not list.
		plugin := filepath.Join(filepath.Dir(library), "libnss_files.so.2")
		if _, err := os.Stat(plugin); err == nil && filepath.Base(library) == "libc.so.6" {
			libraries = append(libraries, plugin)
		}
	}
	return libraries, err
}
