package standin

import (
	"bytes"
	"fmt"
	"maps"
	"net/http"
	"sync"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"coven/shared/payload"
)

// maxBlobs bounds what callers can make the registry remember, by asking for ever new tags.
const maxBlobs = 10000

// registry is the part of the distribution API that a pull uses. It makes an image when its tag is asked for.
type registry struct {
	payload *payload.Payload

	mu    sync.Mutex
	blobs map[v1.Hash]blob
}

func newRegistry(p *payload.Payload) http.Handler {
	r := &registry{payload: p, blobs: map[v1.Hash]blob{}}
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
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		reference = r.remember(img).String()
	}
	w.Header().Set("Content-Type", string(types.OCIManifestSchema1))
	r.serve(w, req, reference)
}

func (r *registry) remember(img image) v1.Hash {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.blobs) > maxBlobs {
		clear(r.blobs)
	}
	maps.Copy(r.blobs, img.blobs)
	digest := digestOf(img.manifest)
	r.blobs[digest] = blob{data: img.manifest}
	return digest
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
	w.Header().Set("Docker-Content-Digest", digest)
	if b.path != "" {
		http.ServeFile(w, req, b.path)
		return
	}
	http.ServeContent(w, req, "", time.Time{}, bytes.NewReader(b.data))
}
