package node

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/node/kubeadm"
	"coven/shared/spec"
)

// These hold passwords, so they are in the folder that a leaving unit deletes.
const (
	// registriesDir has a folder for each registry. containerd reads it at every pull.
	registriesDir = kubeadm.Dir + "/registries"
	proxyEnv      = kubeadm.Dir + "/containerd.env"
)

// registryHost is a server in containerd's hosts.toml.
type registryHost struct {
	Capabilities []string `toml:"capabilities"`
	CA           string   `toml:"ca,omitempty"`
	Client       string   `toml:"client,omitempty"`
	SkipVerify   bool     `toml:"skip_verify,omitempty"`
	// OverridePath is for a URL that has the API's /v2 in it, as a cache of Harbor's does.
	OverridePath bool `toml:"override_path,omitempty"`
	Header       struct {
		Authorization string `toml:",omitempty"`
	} `toml:"header,omitempty"`
}

// RenderRegistries returns the files for the value of custom_registries, with each
// hosts.toml after the certificates that it refers to.
func RenderRegistries(value string) ([]host.File, error) {
	registries, err := catalog.ParseRegistries(value)
	if err != nil {
		return nil, fmt.Errorf("cannot read option %s: %w", catalog.OptRegistries, err)
	}
	var keys, lists []host.File
	for _, r := range registries {
		dir := filepath.Join(registriesDir, strings.Replace(r.Host, catalog.AnyRegistry, "_default", 1))
		keep := func(kind, pem string) string {
			name := fmt.Sprintf("%s-%.12s.pem", kind, host.Digest([]byte(r.URL)))
			keys = append(keys, host.Secret(filepath.Join(dir, name), []byte(pem)))
			return name
		}
		h := registryHost{Capabilities: []string{"pull", "resolve"}, SkipVerify: r.SkipVerify, OverridePath: strings.Contains(r.URL, "/v2/")}
		if r.OverridePath != nil {
			h.OverridePath = *r.OverridePath
		}
		if r.CA != "" {
			h.CA = keep("ca", r.CA)
		}
		if r.Cert != "" {
			h.Client = keep("client", r.Cert+"\n"+r.Key)
		}
		if r.Username != "" {
			// containerd sends the header to the registry's token service too.
			h.Header.Authorization = "Basic " + base64.StdEncoding.EncodeToString([]byte(r.Username+":"+r.Password))
		}
		table, err := toml.Marshal(map[string]map[string]registryHost{"host": {r.URL: h}})
		if err != nil {
			return nil, fmt.Errorf("cannot render the hosts of %s: %w", r.Host, err)
		}
		// containerd tries the servers in the file's order, which one map would lose.
		path := filepath.Join(dir, "hosts.toml")
		further := bytes.TrimPrefix(table, []byte("[host]"))
		switch i := slices.IndexFunc(lists, hasPath(path)); {
		case i >= 0:
			lists[i].Data = append(lists[i].Data, further...)
		case path == localhostHosts:
			lists = append(lists, host.Secret(path, append(imageServerHosts(), further...)))
		default:
			lists = append(lists, host.Secret(path, table))
		}
	}
	return append(keys, lists...), nil
}

func hasPath(path string) func(host.File) bool {
	return func(f host.File) bool { return f.Path == path }
}

func (rt *Runtime) registries(ctx context.Context, p *phase.Pass) error {
	if runtimeOf(p).external {
		return nil
	}
	ref := p.Spec.Pulls().Registries
	secrets, err := rt.Vault.FetchAll(ctx, p, ref)
	if err != nil {
		return err
	}
	files, err := RenderRegistries(secrets[ref])
	if err != nil {
		return err
	}
	// The image server's phase makes this file. It must stay, but without the registries that were removed from the option.
	if host.Exists(localhostHosts) && !slices.ContainsFunc(files, hasPath(localhostHosts)) {
		files = append(files, host.Secret(localhostHosts, imageServerHosts()))
	}
	if err := p.Write(files...); err != nil {
		return err
	}
	return p.Remove(strays(registriesDir, files)...)
}

// strays lists what is in dir and neither is nor holds one of the files.
func strays(dir string, files []host.File) (paths []string) {
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		switch path := filepath.Join(dir, e.Name()); {
		case slices.ContainsFunc(files, func(f host.File) bool { return strings.HasPrefix(f.Path, path+"/") }):
			paths = append(paths, strays(path, files)...)
		case !slices.ContainsFunc(files, hasPath(path)):
			paths = append(paths, path)
		}
	}
	return paths
}

// renderProxy returns containerd's environment, which is empty without a proxy.
// Network plugins inherit it, so it keeps the cluster's addresses from the
// proxy. It names no other node: adding one must restart nothing.
func renderProxy(s spec.Spec, secrets spec.Secrets, self netip.Addr) ([]byte, error) {
	var env []byte
	// systemd gives these a meaning inside double quotes.
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "`", "\\`", `$`, `\$`)
	set := func(name, value string) {
		env = fmt.Appendf(env, "%s=\"%s\"\n", strings.ToUpper(name), quote.Replace(value))
	}
	pulls, c := s.Pulls(), s.Cluster()
	for _, proxy := range [][2]string{{catalog.OptHTTPProxy, secrets[pulls.HTTPProxy]}, {catalog.OptHTTPSProxy, secrets[pulls.HTTPSProxy]}} {
		url, err := catalog.ParseProxyURL(proxy[1])
		if err != nil {
			return nil, fmt.Errorf("cannot read option %s: %w", proxy[0], err)
		}
		if url != "" {
			set(proxy[0], url)
		}
	}
	if env != nil {
		own := []string{"localhost", "127.0.0.0/8", self.String(), c.PodRanges.String(), c.ServiceRanges.String(), ".svc", "." + c.DNSDomain}
		set(catalog.OptNoProxy, strings.Join(append(own, pulls.NoProxy...), ","))
	}
	return env, nil
}
