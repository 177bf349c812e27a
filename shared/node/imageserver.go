package node

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/health"
	"coven/shared/host"
	"coven/shared/node/cri"
	"coven/shared/node/imageserver"
)

const (
	imageServerUnit = "coven-images.service"
	imageServerName = "image-server"
	imageServerPort = 6445
	imageServerCA   = host.RunDir + "/image-server.crt"
	// localhostDir holds containerd's settings for the registry in the names of the payload's images.
	localhostDir   = registriesDir + "/localhost"
	localhostHosts = localhostDir + "/hosts.toml"
	// externalRegistriesDir is where an operator's containerd usually has such settings. It must be set as config_path:
	// the default is a list of folders, which containerd's transfer service reads as one path.
	externalRegistriesDir = "/etc/containerd/certs.d"
	externalLocalhostDir  = externalRegistriesDir + "/localhost"

	codeOwnImagesPulled health.Code = "own-images-pulled"
)

var imageServerAddress = net.JoinHostPort("127.0.0.1", strconv.Itoa(imageServerPort))

// imageServerHosts is the start of localhostHosts. With "server" set, containerd
// never falls back on ports 443 and 80 of localhost.
func imageServerHosts() []byte {
	return fmt.Appendf(nil, "server = %[1]q\nca = %[2]q\n\n[host.%[1]q]\ncapabilities = [\"pull\", \"resolve\"]\nca = %[2]q\n", "https://"+imageServerAddress, imageServerCA)
}

// runServer runs the service that answers pulls of the payload's images on the node
// itself. The server is a service of its own, so pods can start while the agent is down.
func (im *Images) runServer(ctx context.Context, p *phase.Pass) error {
	r := runtimeOf(p)
	if r.external && !host.Exists(externalLocalhostDir) && alwaysPulls(p) {
		p.Report(health.Warning(codeOwnImagesPulled, "AlwaysPullImages has the runtime at %s pull Coven's own images from localhost, so their pods cannot start", r.Socket).
			WithFix("turn the plugin off, or set containerd's registry config_path to %[1]s and run on this machine: mkdir -p %[1]s && ln -s %s %s",
				externalRegistriesDir, localhostDir, externalLocalhostDir))
	}
	// The phase "registries" writes the file too, if custom_registries adds to it.
	if hosts := imageServerHosts(); !strings.HasPrefix(string(p.Read(localhostHosts)), string(hosts)) {
		if err := p.Write(host.Secret(localhostHosts, hosts)); err != nil {
			return err
		}
	}
	if p.Results.APIServerFirst {
		return nil
	}
	return keepService(ctx, p, im.Services, host.Service{
		Name:        imageServerUnit,
		Description: "answers pulls of the payload's images",
		Command:     []string{host.Bin(im.Services.Role.Agent()), imageServerName, string(r.Socket)},
		Settings:    []host.Setting{{Name: "Type", Value: "exec"}},
	}, "")
}

func alwaysPulls(p *phase.Pass) bool {
	const plugin = "AlwaysPullImages"
	c := p.Spec.ControlPlane()
	return slices.Contains(c.EnableAdmission, plugin) || slices.ContainsFunc(c.Flags[catalog.OptAPIArgs], func(f catalog.Flag) bool {
		return f.Name == catalog.OptEnableAdmission && slices.Contains(strings.Split(f.Value, ","), plugin)
	})
}

func imageServerCommand() *cobra.Command {
	return &cobra.Command{
		Use:   imageServerName + " SOCKET",
		Short: "Answer containerd's pulls of the payload's images, as its systemd unit does",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			l, err := new(net.ListenConfig).Listen(cmd.Context(), "tcp", imageServerAddress)
			if err != nil {
				return err
			}
			manifests := manifestFinder{runtime: containerRuntime{Socket: cri.Socket(args[0])}}
			return imageserver.Serve(cmd.Context(), l, manifests.find, func(certificate []byte) error { return host.Public(imageServerCA, certificate).Write() })
		},
	}
}

// manifestFinder reads manifests from containerd.
type manifestFinder struct {
	runtime containerRuntime
	// mu keeps a flood of requests from starting a flood of processes.
	mu sync.Mutex
}

func (f *manifestFinder) find(ctx context.Context, name string) (imageserver.Manifest, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	images, err := f.runtime.listImages(ctx, "name=="+strconv.Quote(name))
	if err != nil {
		return imageserver.Manifest{}, err
	}
	have, ok := images[name]
	if !ok {
		return imageserver.Manifest{}, imageserver.ErrNotFound
	}
	content, err := f.runtime.ctr(ctx, "content", "get", have.digest)
	return imageserver.Manifest{MediaType: have.mediaType, Digest: have.digest, Content: []byte(content)}, err
}
