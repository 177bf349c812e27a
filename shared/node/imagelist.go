package node

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"coven/shared/image"
	"coven/shared/payload"
	"coven/shared/spec"
)

// imageInfo is what containerd has under a name.
type imageInfo struct {
	mediaType, digest string
	// archive is the checksum of the archive that Coven imported it from, if Coven did.
	archive string
	pinned  bool
}

// imageList is containerd's images by their names.
type imageList map[string]imageInfo

func (r containerRuntime) listImages(ctx context.Context, filters ...string) (imageList, error) {
	out, err := r.ctr(ctx, append([]string{"images", "list"}, filters...)...)
	if err != nil {
		return nil, fmt.Errorf("cannot list images: %w", err)
	}
	return parseImageList(out), nil
}

// parseImageList reads ctr's table, whose columns are REF, TYPE, DIGEST, SIZE, PLATFORMS and LABELS.
func parseImageList(table string) imageList {
	images := imageList{}
	for row := range strings.Lines(table) {
		fields := strings.Fields(row)
		if len(fields) < 4 || fields[0] == "REF" {
			continue
		}
		have := imageInfo{mediaType: fields[1], digest: fields[2]}
		for label := range strings.SplitSeq(fields[len(fields)-1], ",") {
			if sum, ok := strings.CutPrefix(label, sourceLabel+"="); ok {
				have.archive = sum
			}
			have.pinned = have.pinned || label == pinLabel
		}
		images[fields[0]] = have
	}
	return images
}

// has reports whether each of the archive's names is there, is from that archive, and is pinned.
func (l imageList) has(a spec.Image) bool {
	return !slices.ContainsFunc(a.Names, func(name string) bool { return l[name].archive != a.SHA256 || !l[name].pinned })
}

// alias is a second name to give to an image.
type alias struct{ of, name string }

// fullNames lists the names that an archive's images lack after its import.
// containerd keeps a name such as app:1 as it is, and then pods cannot find it.
func (l imageList) fullNames(a spec.Image) (aliases []alias) {
	for _, name := range slices.Sorted(maps.Keys(l)) {
		full, _ := image.FullName(name)
		if l[name].archive == a.SHA256 && full != name && slices.Contains(a.Names, full) {
			aliases = append(aliases, alias{name, full})
		}
	}
	return aliases
}

// tidy compares containerd's names with the loaded images. It returns the names by
// digest that are missing, and the names that Coven gave and that are no longer wanted.
func (l imageList) tidy(loaded []spec.Image) (missing []alias, unwanted []string) {
	wanted := map[string]bool{}
	for _, a := range loaded {
		for _, name := range a.Names {
			wanted[name] = true
			byDigest, err := image.DigestName(name, l[name].digest)
			if err != nil || l[name].digest == "" || wanted[byDigest] {
				continue
			}
			if wanted[byDigest] = true; !l[byDigest].pinned {
				missing = append(missing, alias{name, byDigest})
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(l)) {
		if l[name].archive != "" && !wanted[name] && !strings.HasPrefix(name, payload.Repository+"/") {
			unwanted = append(unwanted, name)
		}
	}
	return missing, unwanted
}

// withFullNames rewrites the names of loaded images in full, since older specs hold
// them as the archives had them. Of two archives with one name, the later keeps it.
func withFullNames(loaded []spec.Image) []spec.Image {
	loaded = slices.Clone(loaded)
	taken := map[string]bool{}
	for i, a := range slices.Backward(loaded) {
		loaded[i].Names = nil
		for _, name := range a.Names {
			if full, err := image.FullName(name); err == nil {
				name = full
			}
			if !taken[name] {
				taken[name], loaded[i].Names = true, append(loaded[i].Names, name)
			}
		}
	}
	return loaded
}
