package model

import (
	"fmt"
	"os"
	"path/filepath"

	"coven/cli/provider/local"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/payload"
)

// Outfit is what a new local machine of a role starts with, in place of copies:
// those of Coven's programs that are named, and a node's part of the payload.
func (h Home) Outfit(p *payload.Payload, role catalog.Role, programs ...string) (local.Outfit, error) {
	var files []local.LayerFile
	for _, program := range programs {
		source, err := filepath.Abs(program)
		if err != nil {
			return local.Outfit{}, err
		}
		files = append(files, local.LayerFile{From: source, To: host.Bin(filepath.Base(source))})
	}
	if role.IsNode() {
		for _, f := range payloadFiles(p, p.ForRole(role), host.PayloadDir(p.ID)) {
			files = append(files, local.LayerFile{From: f.from, To: f.to, Link: h.caches(p)})
		}
	}
	// A payload keeps its ID when a damaged file of it is mended.
	var content []byte
	for _, f := range files {
		info, err := os.Stat(f.From)
		if err != nil {
			return local.Outfit{}, err
		}
		content = fmt.Appendln(content, f.From, f.To, info.Size(), info.ModTime().UnixNano())
	}
	// Every other machine waits for the masters, as it comes up and ever after.
	return local.Outfit{
		Layer:    local.Layer{Name: fmt.Sprintf("%s-%.16s", role, host.Digest(content)), Files: files},
		Favoured: role == catalog.Master,
	}, nil
}

// caches reports whether the payload is in the cache, whose files are only ever
// replaced. An operator may write over those of any other folder.
func (h Home) caches(p *payload.Payload) bool {
	cache, err := filepath.Abs(h.Cache)
	if err != nil {
		return false
	}
	inside, err := filepath.Rel(cache, p.Dir)
	return err == nil && filepath.IsLocal(inside)
}
