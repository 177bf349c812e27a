package local

import (
	"fmt"
	"os"
	"path/filepath"

	"coven/cli/transfer"
	"coven/shared/catalog"
	files "coven/shared/host"
	"coven/shared/payload"
)

// NewPreload returns what a new machine of a role starts with, in place of copies:
// those of Coven's programs that are named, and a node's part of the payload.
func NewPreload(cache string, p *payload.Payload, role catalog.Role, programs ...string) (Preload, error) {
	var layer []LayerFile
	for _, program := range programs {
		source, err := filepath.Abs(program)
		if err != nil {
			return Preload{}, err
		}
		layer = append(layer, LayerFile{From: source, To: files.Bin(filepath.Base(source))})
	}
	if role.IsNode() {
		for _, f := range transfer.PayloadFiles(p, p.ForRole(role), files.PayloadDir(p.ID)) {
			layer = append(layer, LayerFile{From: f.From, To: f.To, Link: inCache(cache, p)})
		}
	}
	// A payload keeps its ID when a damaged file of it is mended.
	var content []byte
	for _, f := range layer {
		info, err := os.Stat(f.From)
		if err != nil {
			return Preload{}, err
		}
		content = fmt.Appendln(content, f.From, f.To, info.Size(), info.ModTime().UnixNano())
	}
	// Masters get more processor time, since every other machine waits for them.
	return Preload{
		Layer:    Layer{Name: fmt.Sprintf("%s-%.16s", role, files.Digest(content)), Files: layer},
		Favoured: role == catalog.Master,
	}, nil
}

// inCache reports whether the payload is in the cache, whose files are only ever
// replaced. An operator may write over those of any other folder.
func inCache(cache string, p *payload.Payload) bool {
	cache, err := filepath.Abs(cache)
	if err != nil {
		return false
	}
	inside, err := filepath.Rel(cache, p.Dir)
	return err == nil && filepath.IsLocal(inside)
}
