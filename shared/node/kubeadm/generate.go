package kubeadm

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"coven/shared/host"
)

const runTimeout = time.Minute

// Files are contents by their relative paths.
type Files map[string][]byte

// Job is one use of kubeadm, with all that its output depends on.
type Job struct {
	// Kubeadm is the path of the program, which names its payload.
	Kubeadm string
	Config  Config
	// Phases are run in order, each like "certs all".
	Phases []string
	// Given are files that kubeadm finds in its certificate folder.
	Given Files
	// Patches are named as kubeadm wants them, like "etcd+merge.json".
	Patches Files
	// CertificateLife is the life of the certificates that the job signs. Zero means kubeadm's default.
	CertificateLife time.Duration
	// AuthorityLife is the same for the authorities that the job makes.
	AuthorityLife time.Duration `json:",omitempty"`
	// Identity, if set, replaces the program and its configuration when a Stage
	// compares jobs, so that only a change of it makes new keys.
	Identity string
}

// Run returns the files that the job's phases wrote, and those it was given.
// Certificates are relative to the certificate folder; the rest have bare names.
func (j Job) Run(ctx context.Context) (files Files, err error) {
	ctx, cancel := context.WithTimeout(ctx, runTimeout)
	defer cancel()
	// The folder is in memory and readable only by root, since keys pass through it.
	dir, err := os.MkdirTemp(host.RunDir, "kubeadm-")
	if err != nil {
		return nil, fmt.Errorf("cannot make a staging folder: %w", err)
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	out, patches := filepath.Join(dir, "out"), filepath.Join(dir, "patches")
	if err := errors.Join(j.Given.write(out), j.Patches.write(patches)); err != nil {
		return nil, err
	}
	for _, name := range j.Phases {
		cfg := j.Config
		cfg.Init.Patches.Directory = patches
		configPath := filepath.Join(dir, "kubeadm.yaml")
		args := append(append([]string{"init", "phase"}, strings.Fields(name)...), "--config", configPath)
		// Manifests must name the real certificate folder, and a dry run sends them
		// to the staging folder. The other phases are pointed there.
		switch args[2] {
		case "certs":
			cfg.Cluster.CertificatesDir = out
		case "kubeconfig":
			cfg.Cluster.CertificatesDir = out
			args = append(args, "--kubeconfig-dir", out)
		case "kubelet-start":
			// Given a CA certificate without its key, as a worker has, kubeadm would fail as on a broken master.
			cfg.Cluster.CertificatesDir = out
			args = append(args, "--dry-run")
		default:
			args = append(args, "--dry-run")
		}
		if err := cfg.write(configPath, j.CertificateLife, j.AuthorityLife); err != nil {
			return nil, err
		}
		cmd := host.Command(ctx, j.Kubeadm, args...)
		cmd.Env = append(cmd.Env, "KUBEADM_INIT_DRYRUN_DIR="+out)
		if _, err := host.Output(cmd); err != nil {
			return nil, fmt.Errorf("cannot generate %s: %w", name, err)
		}
	}
	return read(out)
}

func (c Config) write(path string, life, authorityLife time.Duration) error {
	validity := func(d time.Duration) string {
		if d == 0 {
			return ""
		}
		return d.String()
	}
	init, initErr := json.Marshal(c.Init)
	cluster, clusterErr := json.Marshal(struct {
		ClusterConfiguration
		Validity   string `json:"certificateValidityPeriod,omitempty"`
		CAValidity string `json:"caCertificateValidityPeriod,omitempty"`
	}{c.Cluster, validity(life), validity(authorityLife)})
	kubelet, kubeletErr := json.Marshal(c.Kubelet)
	if err := errors.Join(initErr, clusterErr, kubeletErr); err != nil {
		return fmt.Errorf("cannot encode kubeadm's configuration: %w", err)
	}
	text := fmt.Sprintf("---\n%s\n---\n%s\n", init, cluster)
	if c.Kubelet != nil {
		text += fmt.Sprintf("---\n%s\n", kubelet)
	}
	return host.Secret(path, []byte(text)).Write()
}

func (f Files) write(dir string) error {
	errs := []error{os.MkdirAll(dir, 0o700)}
	for name, data := range f {
		errs = append(errs, host.Secret(filepath.Join(dir, name), data).Write())
	}
	return errors.Join(errs...)
}

func read(dir string) (Files, error) {
	files, root := Files{}, os.DirFS(dir)
	return files, fs.WalkDir(root, ".", func(name string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() {
			files[name], err = fs.ReadFile(root, name)
		}
		return err
	})
}

// kept is how many outputs a stage stores: the one in use, and the one before it.
const kept = 2

// Stage keeps a job's output on disk. Keys differ on every run, so the stage is
// what lets a damaged file be put back as it was, with no restart, and a node go
// back to its last good files.
type Stage struct {
	// Path is the stage's file.
	Path string
	// recent has the newest first. It outlasts damage to the file, and holds what dry runs made.
	recent []Staged
	// stored is the decoded form of content, which is the file as it was last read.
	stored  []Staged
	content []byte
}

// Staged is a job's output, with the digest of its inputs.
type Staged struct {
	Inputs string `json:"inputs"`
	Files  Files  `json:"files"`
}

// Inputs is the digest of all that decides whether the job runs again.
func (j Job) Inputs() (string, error) {
	encoded, err := json.Marshal(j)
	if j.Identity != "" {
		// This form is fixed: a change of it would give every cluster new keys.
		encoded, err = json.Marshal([]any{j.Identity, j.Phases, j.Given})
	}
	if err != nil {
		return "", fmt.Errorf("cannot encode kubeadm's inputs: %w", err)
	}
	return host.Digest(encoded), nil
}

func first(s Staged, rest []Staged, limit int) []Staged {
	all := append([]Staged{s}, slices.DeleteFunc(slices.Clone(rest), func(old Staged) bool { return old.Inputs == s.Inputs })...)
	return all[:min(len(all), limit)]
}

// load reads the file, and decodes it if it has changed.
func (s *Stage) load() ([]Staged, error) {
	if content := host.Content(s.Path); !bytes.Equal(content, s.content) {
		stored, err := host.LoadCache[[]Staged](s.Path)
		if err != nil {
			return nil, err
		}
		s.stored, s.content = stored, content
	}
	return s.stored, nil
}

// Files returns the job's output, and runs the job only if the stage lacks it.
// In a dry run the output is not stored.
func (s *Stage) Files(ctx context.Context, j Job, dryRun bool) (Files, error) {
	inputs, err := j.Inputs()
	if err != nil {
		return nil, err
	}
	// A damaged file is written again. The disk comes first: a phase run by hand may have staged other keys.
	stored, err := s.load()
	if err != nil {
		return nil, err
	}
	known := slices.Concat(stored, s.recent)
	found := Staged{Inputs: inputs}
	if i := slices.IndexFunc(known, func(old Staged) bool { return old.Inputs == inputs }); i >= 0 {
		found = known[i]
	} else if found.Files, err = j.Run(ctx); err != nil {
		return nil, err
	}
	s.recent = first(found, s.recent, 2*kept)
	if dryRun || len(stored) > 0 && stored[0].Inputs == inputs {
		return found.Files, nil
	}
	return found.Files, host.Save(s.Path, first(found, stored, kept))
}
