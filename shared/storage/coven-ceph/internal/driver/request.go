package driver

import (
	"maps"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"coven/shared/storage"
	"coven/shared/storage/coven-ceph/internal/attach"
	"coven/shared/storage/coven-ceph/internal/filesystem"
	"coven/shared/storage/coven-ceph/internal/volume"
)

func invalid(format string, args ...any) error {
	return volume.Errorf(codes.InvalidArgument, format, args...)
}

// requiredFields maps the names of the required fields of a request to whether each is set.
type requiredFields map[string]bool

func (g requiredFields) check() error {
	for _, name := range slices.Sorted(maps.Keys(g)) {
		if !g[name] {
			return invalid("the request has no %s", name)
		}
	}
	return nil
}

// handleOf checks a request's fields, and reads its volume id.
func handleOf(id string, fields requiredFields) (volume.Handle, error) {
	fields["volume id"] = id != ""
	if err := fields.check(); err != nil {
		return volume.Handle{}, err
	}
	return volume.Parse(id)
}

// unlessMalformed lets a delete, detach or unmount succeed for a malformed handle, since no such volume can exist.
func unlessMalformed(err error) error {
	if volume.Code(err) == codes.NotFound {
		return nil
	}
	return err
}

// unknownParameter returns the first of a class's parameters that is neither known nor Kubernetes' own, if any.
func unknownParameter(parameters map[string]string, known ...string) string {
	for _, name := range slices.Sorted(maps.Keys(parameters)) {
		if !slices.Contains(known, name) && !strings.HasPrefix(name, "csi.storage.k8s.io/") {
			return name
		}
	}
	return ""
}

func kindOf(parameters map[string]string) (storage.Kind, error) {
	if name := unknownParameter(parameters, storage.KindParameter); name != "" {
		return "", invalid("the class has the unknown parameter %q; the only one is %q", name, storage.KindParameter)
	}
	switch kind := storage.Kind(parameters[storage.KindParameter]); kind {
	case "", storage.RBD:
		return storage.RBD, nil
	case storage.CephFS:
		return kind, nil
	default:
		return "", invalid("the class has the unknown %s %q; use %s or %s", storage.KindParameter, kind, storage.RBD, storage.CephFS)
	}
}

// useOf reads a capability, and refuses one that the kind of volume lacks.
func useOf(kind storage.Kind, c *csi.VolumeCapability) (attach.Use, error) {
	use := attach.Use{Block: c.GetBlock() != nil, Flags: slices.Clone(c.GetMount().GetMountFlags())}
	mode, shared := c.GetAccessMode().GetMode(), false
	switch mode {
	case csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER, csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER:
	case csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER:
		use.SingleWriter = true
	case csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY:
		use.Flags = append(use.Flags, "ro")
	case csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY:
		use.Flags, shared = append(use.Flags, "ro"), true
	case csi.VolumeCapability_AccessMode_MULTI_NODE_SINGLE_WRITER, csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER:
		shared = true
	default:
		return use, invalid("the access mode %s is not supported", mode)
	}
	if kind == storage.RBD {
		use.FSType = filesystem.Type(c.GetMount().GetFsType())
	}
	switch {
	case !use.Block && c.GetMount() == nil:
		return use, invalid("the capability is neither a mount nor a block device")
	case kind == storage.CephFS && use.Block:
		return use, invalid("a CephFS volume is not a block device; use the class %s", storage.ClassXFS)
	case kind == storage.RBD && shared:
		return use, invalid("an RBD volume is for one node at a time; use ReadWriteOnce, or the class %s", storage.ClassCephFS)
	case use.FSType != "" && use.FSType != filesystem.Ext4 && use.FSType != filesystem.XFS:
		return use, invalid("the file system %q is not supported; use %s or %s", use.FSType, filesystem.Ext4, filesystem.XFS)
	}
	return use, nil
}

func rangeOf(r *csi.CapacityRange) volume.Range {
	return volume.Range{Required: r.GetRequiredBytes(), Limit: r.GetLimitBytes()}
}
