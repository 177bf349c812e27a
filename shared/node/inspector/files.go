package inspector

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"coven/shared/inspect"
)

// fileSet holds files by their paths.
type fileSet map[string]inspect.File

// flagUses says what the file that a flag names is for. Any other flag whose value is a file's path names a setting.
var flagUses = map[string]inspect.Use{
	"encryption-provider-config": inspect.Credential,
	"token-auth-file":            inspect.Credential,
	"config":                     inspect.NodeConfig,
	"data-dir":                   inspect.EtcdData,
	"audit-log-path":             inspect.AuditLog,
}

// credentialMark matches a private key, a kubeconfig's key, token or password, and a registry's password in containerd's files.
var credentialMark = regexp.MustCompile(`PRIVATE KEY-----|\b(client-key-data|token|password)"?: *\S|\b(password|[Aa]uthorization) = `)

// maxCredentialBytes keeps programs and other large files from being searched.
const maxCredentialBytes = 1 << 20

// add notes a file, and the folders above it: whoever can write to one of those can replace the file.
// A setting that turns out to hold a key is noted as a credential.
func (s fileSet) add(path string, use inspect.Use) error {
	if known, ok := s[path]; ok && (use == inspect.Setting || use == known.Use) {
		return nil
	}
	info, err := os.Stat(path)
	if err != nil {
		return fmt.Errorf("cannot look at %s: %w", path, errors.Unwrap(err))
	}
	if use == inspect.Setting && info.Mode().IsRegular() && info.Size() <= maxCredentialBytes {
		data, err := os.ReadFile(path)
		if err != nil {
			return fmt.Errorf("cannot read %s: %w", path, errors.Unwrap(err))
		}
		if credentialMark.Match(data) {
			use = inspect.Credential
		}
	}
	owner := info.Sys().(*syscall.Stat_t)
	s[path] = inspect.File{Path: path, Use: use, Mode: info.Mode(), UID: owner.Uid, GID: owner.Gid, Empty: info.Size() == 0}
	// Some distributions give /var/log to the group of their log daemon.
	if parent := filepath.Dir(path); parent != "/" && use != inspect.AuditLog {
		return s.add(parent, inspect.Setting)
	}
	return nil
}

// addTree notes a path and all below it as settings. A file that does not exist, or goes meanwhile, is left out.
func (s fileSet) addTree(root string) error {
	return filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err == nil {
			err = s.add(path, inspect.Setting)
		}
		return unlessMissing(err)
	})
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (s fileSet) sorted() []inspect.File {
	return slices.SortedFunc(maps.Values(s), func(a, b inspect.File) int { return strings.Compare(a.Path, b.Path) })
}

// addFiles notes the machine's files that the process's flags name.
func (p process) addFiles(files fileSet) error {
	// kube-proxy's files are a ConfigMap's, in a folder that the kubelet manages.
	if p.program == inspect.KubeProxy {
		return nil
	}
	var errs []error
	for _, flag := range p.flags {
		// A value that only looks like a path, such as a prefix of keys, names no file.
		if path := p.hostPath(flag.Value); filepath.IsAbs(path) {
			errs = append(errs, unlessMissing(files.add(path, cmp.Or(flagUses[flag.Name], inspect.Setting))))
		}
	}
	return errors.Join(errs...)
}

// addKubeletFiles notes the kubelet's program and the files that its configuration names. It returns the runtime's socket.
func (p process) addKubeletFiles(files fileSet) (socket string, err error) {
	config, err := decode[struct {
		ContainerRuntimeEndpoint, TLSCertFile, TLSPrivateKeyFile, StaticPodPath string
		Authentication                                                          struct{ X509 struct{ ClientCAFile string } }
	}](p, "config")
	if err != nil {
		return "", err
	}
	// The link cannot be read once the process has ended, which the rest of the inspection reports.
	program, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", p.pid))
	socket = strings.TrimPrefix(config.ContainerRuntimeEndpoint, "unix://")
	errs := []error{files.add(socket, inspect.RuntimeSocket), unlessMissing(files.add(config.StaticPodPath, inspect.NodeConfig))}
	for _, path := range []string{program, config.TLSCertFile, config.TLSPrivateKeyFile, config.Authentication.X509.ClientCAFile} {
		errs = append(errs, files.addTree(path))
	}
	return socket, errors.Join(errs...)
}
