package standin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"sync"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"k8s.io/client-go/kubernetes"

	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/payload"
	"coven/shared/version"
)

// Serve serves a payload's stand-ins from an address until stop. It returns the
// prefix under which the cluster's nodes can pull them.
func Serve(ctx context.Context, client kubernetes.Interface, p *payload.Payload, address netip.Addr) (prefix string, stop func() error, err error) {
	target := netip.AddrPortFrom(address, catalog.StandInPort)
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", target.String())
	if err != nil {
		return "", nil, fmt.Errorf("cannot serve the stand-in images: %w", err)
	}
	server := &http.Server{Handler: newRegistry(p), ReadHeaderTimeout: 10 * time.Second}
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	stop = func() error {
		err := server.Close()
		if cause := <-served; !errors.Is(cause, http.ErrServerClosed) {
			err = errors.Join(err, cause)
		}
		return errors.Join(err, Clear(context.WithoutCancel(ctx), client, address))
	}
	if err := startRelays(ctx, client, target); err != nil {
		return "", nil, errors.Join(err, stop())
	}
	// Nodes cache what they have pulled, so the prefix changes with the content.
	content := host.Digest(fmt.Append(nil, p.Select(payload.UseE2E), version.Version))
	return fmt.Sprintf("localhost:%d/stand-in-%.12s", relayPort(address), content), stop, nil
}

// maxBlobs bounds what callers can make the registry remember, by asking for ever new tags.
const maxBlobs = 10000

// registry is the part of the distribution API that a pull uses. It makes an image when its tag is asked for.
type registry struct {
	payload *payload.Payload

	mu    sync.Mutex
	blobs map[v1.Hash]v1.Layer
}

func newRegistry(p *payload.Payload) http.Handler {
	r := &registry{payload: p, blobs: map[v1.Hash]v1.Layer{}}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /v2/{$}", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /v2/{set}/{name}/manifests/{reference}", r.manifest)
	mux.HandleFunc("GET /v2/{set}/{name}/blobs/{digest}", func(w http.ResponseWriter, req *http.Request) { r.serve(w, req, req.PathValue("digest")) })
	return mux
}

func (r *registry) manifest(w http.ResponseWriter, req *http.Request) {
	name, reference := req.PathValue("name"), req.PathValue("reference")
	recipe, known := recipes[name]
	if !known {
		http.Error(w, fmt.Sprintf("Coven has no stand-in for %q", name), http.StatusNotFound)
		return
	}
	if _, err := v1.NewHash(reference); err != nil {
		img, err := recipe.image(r.payload, name+":"+reference)
		if err == nil {
			reference, err = r.remember(img)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
	}
	w.Header().Set("Content-Type", string(types.OCIManifestSchema1))
	r.serve(w, req, reference)
}

// remember keeps an image's layers, configuration and manifest by their digests, and returns the manifest's.
func (r *registry) remember(img v1.Image) (string, error) {
	layers, layersErr := img.Layers()
	config, configErr := partial.ConfigLayer(img)
	manifest, manifestErr := img.RawManifest()
	if err := errors.Join(layersErr, configErr, manifestErr); err != nil {
		return "", err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.blobs) > maxBlobs {
		clear(r.blobs)
	}
	for _, blob := range append(layers, config, static.NewLayer(manifest, types.OCIManifestSchema1)) {
		digest, err := blob.Digest()
		if err != nil {
			return "", err
		}
		r.blobs[digest] = blob
	}
	digest, err := img.Digest()
	return digest.String(), err
}

func (r *registry) serve(w http.ResponseWriter, req *http.Request, digest string) {
	// Text that is no digest names no blob.
	hash, _ := v1.NewHash(digest)
	r.mu.Lock()
	b, found := r.blobs[hash]
	r.mu.Unlock()
	if !found {
		http.NotFound(w, req)
		return
	}
	size, sizeErr := b.Size()
	content, err := b.Compressed()
	if err := errors.Join(sizeErr, err); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	defer content.Close()
	w.Header().Set("Docker-Content-Digest", digest)
	if file, ok := content.(io.ReadSeeker); ok {
		// This lets a client resume the download of a large layer.
		http.ServeContent(w, req, "", time.Time{}, file)
		return
	}
	w.Header().Set("Content-Length", strconv.FormatInt(size, 10))
	// A client that hung up tries again.
	_, _ = io.Copy(w, content)
}
