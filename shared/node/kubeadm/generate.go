package kubeadm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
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
}

// Run returns the files that the job's phases wrote, and those it was given.
// Certificates are relative to the certificate folder; the rest have bare names.
func (j Job) Run(ctx context.Context) (files Files, err error) {
	ctx, cancel := context.WithTimeout(ctx, runTimeout)
	defer cancel()
	// The folder is in memory and only root's, since keys pass through it.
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
			// kubeadm takes a worker's CA certificate without its key for a broken master.
			cfg.Cluster.CertificatesDir = out
			args = append(args, "--dry-run")
		default:
			args = append(args, "--dry-run")
		}
		if err := cfg.write(configPath); err != nil {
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

func (c Config) write(path string) error {
	init, initErr := json.Marshal(c.Init)
	cluster, clusterErr := json.Marshal(c.Cluster)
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

// Stage keeps a job's output on disk. Keys differ on every run, so the stage is
// what lets a damaged file be put back as it was, with no restart.
type Stage struct {
	// Path is the stage's file.
	Path string
	last staged
}

type staged struct {
	Inputs string `json:"inputs"`
	Files  Files  `json:"files"`
}

// Files returns the job's output, and runs the job only if it differs from the
// last. In a dry run the output is not kept.
func (s *Stage) Files(ctx context.Context, j Job, dryRun bool) (Files, error) {
	encoded, err := json.Marshal(j)
	if err != nil {
		return nil, fmt.Errorf("cannot encode kubeadm's inputs: %w", err)
	}
	inputs := host.Digest(encoded)
	// The disk comes first: a phase run by hand may have staged other keys.
	if stored, err := host.Load[staged](s.Path); err == nil && stored.Inputs == inputs {
		s.last = stored
		return stored.Files, nil
	}
	if s.last.Inputs != inputs {
		files, err := j.Run(ctx)
		if err != nil {
			return nil, err
		}
		s.last = staged{inputs, files}
	}
	if dryRun {
		return s.last.Files, nil
	}
	return s.last.Files, host.Save(s.Path, s.last)
}

// Discard has the next call of Files run the job again, which makes new keys.
func (s *Stage) Discard() error {
	s.last = staged{}
	return os.RemoveAll(s.Path)
}
