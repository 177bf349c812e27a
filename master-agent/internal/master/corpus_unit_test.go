//go:build cluster

package master

import (
	"bytes"
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"maps"
	"math/big"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"coven/master-agent/internal/authority"
	"coven/master-agent/internal/controlplane"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/node"
	"coven/shared/node/kubeadm"
	"coven/shared/payload"
	"coven/shared/relation"
	"coven/shared/spec"
	"coven/test/corpus"
)

// This file runs inside the empty root. Every digest depends on its values.

const kubeadmInputs = "/kubeadm"

// sure ends the renderer on an error, which the test then shows.
func sure[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func do(errs ...error) { sure(0, errors.Join(errs...)) }

// watchKubeadm is the payload's kubeadm. It keeps each configuration for the digests.
func watchKubeadm() error {
	at := slices.Index(os.Args, "--config")
	config := os.Args[at+1]
	text := bytes.ReplaceAll(host.Content(config), []byte(filepath.Dir(config)), []byte("STAGING"))
	if err := host.Public(filepath.Join(kubeadmInputs, strings.Join(os.Args[3:at], "-")+".yaml"), text).Write(); err != nil {
		return err
	}
	return syscall.Exec(realKubeadm, append([]string{realKubeadm}, os.Args[1:]...), os.Environ())
}

func seed(name string) []byte { sum := sha256.Sum256([]byte(name)); return sum[:] }

// steadyKey signs the same way every time.
type steadyKey struct{ *ecdsa.PrivateKey }

func (k steadyKey) Sign(_ io.Reader, digest []byte, opts crypto.SignerOpts) ([]byte, error) {
	return k.PrivateKey.Sign(nil, digest, opts)
}

func steadySecrets() api.Secrets {
	s := api.Secrets{ModelSeed: seed("model"), EncryptionKey: seed("encryption"), PKI: map[string][]byte{}}
	for _, name := range []string{"ca", "etcd/ca", "front-proxy-ca", "sa"} {
		key := sure(ecdsa.ParseRawPrivateKey(elliptic.P256(), seed(name)))
		s.PKI[name+".key"] = pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: sure(x509.MarshalECPrivateKey(key))})
		if name == "sa" {
			s.PKI["sa.pub"] = pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: sure(x509.MarshalPKIXPublicKey(key.Public()))})
			continue
		}
		ca := &x509.Certificate{
			SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: name}, SubjectKeyId: seed(name)[:20],
			NotBefore: time.Unix(0, 0), NotAfter: time.Unix(1<<33, 0), IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
		}
		der := sure(x509.CreateCertificate(nil, ca, ca, key.Public(), steadyKey{key}))
		s.PKI[name+".crt"] = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	}
	return s
}

// standInPayload has the entry's versions, and checksums that no compiler or processor has a part in.
func standInPayload(o order) (id string) {
	m := o.Versions
	m.APIVersion = payload.APIVersion
	add := func(path, image string) {
		m.Files = append(m.Files, payload.File{Path: path, SHA256: host.Digest([]byte(path)), Use: payload.UseNode, Image: image})
	}
	add("bin/containerd", "")
	add("bin/kubelet", "")
	for _, name := range []string{controlplane.Etcd, controlplane.APIServer, controlplane.ControllerManager, controlplane.Scheduler, "kube-proxy", "coredns", "metrics-server"} {
		add("images/"+name+".tar", payload.Repository+"/"+name+":frozen")
	}
	templates := []string{payload.CoreDNSTemplate, payload.KubeProxyTemplate}
	for _, name := range templates {
		f, _ := o.Manifest.File(name)
		m.Files = append(m.Files, f)
	}
	manifest := sure(json.Marshal(m))
	dir := host.PayloadDir(host.Digest(manifest))
	do(host.Public(filepath.Join(dir, payload.ManifestName), manifest).Write(),
		os.Mkdir(dir+"/bin", 0o755), os.Link(renderer, dir+"/bin/kubeadm"), os.Rename("/real/templates", dir+"/templates"))
	return host.Digest(manifest)
}

// idleSystemd runs nothing.
type idleSystemd struct{ agent.Systemd }

func (idleSystemd) State(context.Context, string) (host.UnitState, error) {
	return host.UnitState{}, nil
}
func (idleSystemd) Reload(context.Context) error        { return nil }
func (idleSystemd) Start(context.Context, string) error { return nil }

// bench is a founded cluster with one unit for each application, and the machine of one of them.
type bench struct {
	order
	secrets api.Secrets
	ledger  ledger.Ledger
	unit    *agent.Unit
}

func newBench(o order) *bench {
	b := &bench{order: o, secrets: steadySecrets()}
	b.Spec.Payload = standInPayload(o)
	var units []ledger.Enrolment
	for i, app := range slices.Sorted(maps.Keys(b.Spec.Applications)) {
		units = append(units, ledger.Enrolment{
			Unit: ledger.NewUnit(app, 0), Key: ledger.Key(seed(app)), Machine: fmt.Sprint(i), Node: app + "-0", Address: netip.AddrFrom4([4]byte{192, 0, 2, byte(10 + i)}),
		})
	}
	b.ledger = sure(ledger.New("corpus", b.Spec, ledger.Key{}, units, len(units)))
	b.ledger.Cluster = ledger.Identity{ID: ledger.NewClusterID(string(b.secrets.PKI["ca.crt"])), EtcdID: 1}
	key := ed25519.NewKeyFromSeed(b.secrets.ModelSeed)
	b.unit = agent.NewUnit(b.Spec.Applications[o.App].Role)
	b.unit.Name, b.unit.Log, b.unit.Services.Systemd = ledger.NewUnit(o.App, 0), slog.New(slog.DiscardHandler), idleSystemd{}
	b.unit.Replica.Store = sure(relation.NewStore(ledger.KeyOf(key), sure(b.ledger.Sign(key))))
	vault := spec.Secrets{}
	for _, value := range o.Secrets {
		vault.Add(value)
	}
	do(b.unit.Vault.Put(vault), host.Save(b.unit.Path(agent.SecretsFile), b.secrets), host.Save(kubeadm.EtcdMarker, b.ledger.Cluster.EtcdID), os.MkdirAll(host.RunDir, 0o755))
	files := map[string]string{os.DevNull: "", "/tmp/.keep": "", kubeadm.EtcdDataDir + "/member/wal/0.wal": ""}
	if o.Facts.Container {
		files["/run/systemd/container"] = ""
	}
	for name := range b.Spec.Sysctls(o.App) {
		files["/proc/sys/"+name] = ""
	}
	for path, text := range files {
		do(host.Public(path, []byte(text)).Write())
	}
	return b
}

// pass has a new agent render the machine from nothing but its state folder.
func (b *bench) pass() *master {
	do(os.RemoveAll("/etc"), host.Public("/etc/resolv.conf", []byte(b.Resolver)).Write())
	b.unit.Metrics = agent.NewUnit(b.unit.Role).Metrics
	m := newMaster(b.unit)
	facts := func() node.Facts { return b.Facts }
	m.node.Runtime.Facts, m.node.Kubelet.Facts = facts, facts
	phases := []phase.Phase{m.node.Runtime.Phase(), m.node.Proxy.Phase(), m.node.Kubelet.Phase()}
	if b.unit.Role == catalog.Master {
		phases = m.role().Phases
	}
	steps := slices.DeleteFunc(sure(phase.Select(phases, "", nil)), func(step phase.Phase) bool {
		return (!step.Renders || step.Name == m.node.Payloads.Phase().Name) && step.Name != m.node.Proxy.Phase().Name
	})
	p := b.unit.NewPass()
	p.Announce = func(string, string) {}
	p.Record.Control = &relation.ControlBag{CA: string(b.secrets.PKI["ca.crt"]), DNSAddress: p.Cluster.DNSAddress(), DNSDomain: p.Cluster.DNSDomain}
	if s := p.Run(context.Background(), steps); s.State != relation.Active {
		panic(fmt.Sprint(s))
	}
	return m
}

var clientData = regexp.MustCompile(`(client-(certificate|key)-data: )\S+`)

// steady replaces the keys and certificates that differ on every run with their names.
func (b *bench) steady(name string, data []byte) []byte {
	shared := slices.ContainsFunc(authority.Shared(), func(shared string) bool { return bytes.Equal(data, b.secrets.PKI[shared]) })
	if ext := filepath.Ext(name); !shared && (ext == ".crt" || ext == ".key") {
		return []byte(name)
	}
	return clientData.ReplaceAll(data, []byte("${1}"+base64.StdEncoding.EncodeToString([]byte(name))))
}

// steadyKeys makes the staged keys steady, so that the digests in the static pods are too.
// It returns what decides that each is made anew.
func (b *bench) steadyKeys() corpus.Fields {
	causes := corpus.Fields{}
	for _, path := range sure(filepath.Glob(b.unit.Path("staging", "*.json"))) {
		stage := sure(host.Load[[]kubeadm.Staged](path))
		for name, data := range stage[0].Files {
			if stage[0].Files[name] = b.steady(name, data); !bytes.Equal(stage[0].Files[name], data) && causes[filepath.Base(path)] == "" {
				causes.Set(filepath.Base(path), stage[0].Inputs)
			}
		}
		do(host.Save(path, stage))
	}
	for _, path := range sure(filepath.Glob(b.unit.Path("credentials", "*.json"))) {
		causes.Set(filepath.Base(path), sure(host.Load[agent.StoredCredential](path)).Series)
	}
	return causes
}

func renderUnit() error {
	var o order
	if err := json.NewDecoder(os.Stdin).Decode(&o); err != nil {
		return err
	}
	for _, charm := range catalog.Charms() {
		for i, option := range charm.Options {
			if value, ok := o.Defaults[option.Name]; ok {
				charm.Options[i].Default = value
			}
		}
	}
	b := newBench(o)
	b.pass()
	prefix := string(b.unit.Name) + " "
	digests := corpus.Digests{prefix + "new keys": b.steadyKeys()}
	m := b.pass()
	for _, dir := range []string{"/etc", filepath.Dir(node.KubeletConfig), kubeadmInputs} {
		do(filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
			if err != nil || !d.Type().IsRegular() || path == "/etc/resolv.conf" {
				return err
			}
			data := host.Content(path)
			// The kubelet's keys are not staged.
			if strings.Contains(path, "kubelet") {
				data = b.steady(path, data)
			}
			fields := sure(corpus.Split(path, data))
			fields.Set("(mode)", sure(d.Info()).Mode().String())
			digests[prefix+path] = fields
			return nil
		}))
	}
	if b.unit.Role == catalog.Master {
		for _, object := range sure(m.addons.Render(b.ledger, b.ledger.Rollout.Addons)) {
			digests[fmt.Sprintf("%sadd-on %s %s", prefix, object.GetKind(), object.GetName())] = sure(corpus.Split(".json", sure(object.MarshalJSON())))
		}
	}
	return json.NewEncoder(os.Stdout).Encode(digests)
}
