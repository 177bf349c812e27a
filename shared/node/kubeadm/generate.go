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
	// CertificateLife is the life of the certificates that the job signs. Zero means kubeadm's default.
	CertificateLife time.Duration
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
		if err := cfg.write(configPath, j.CertificateLife); err != nil {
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

func (c Config) write(path string, life time.Duration) error {
	validity := ""
	if life > 0 {
		validity = life.String()
	}
	init, initErr := json.Marshal(c.Init)
	cluster, clusterErr := json.Marshal(struct {
		ClusterConfiguration
		Validity string `json:"certificateValidityPeriod,omitempty"`
	}{c.Cluster, validity})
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
