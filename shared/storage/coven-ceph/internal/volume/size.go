package volume

import "google.golang.org/grpc/codes"

// Sizes in bytes.
const (
	MiB = 1 << 20

	defaultSize = 1 << 30
	maxSize     = 1 << 60
)

// Range is the sizes that a request accepts. Zero means no minimum, or no limit.
type Range struct{ Required, Limit int64 }

// Holds reports whether size is acceptable.
func (r Range) Holds(size int64) bool { return size >= r.Required && (r.Limit == 0 || size <= r.Limit) }

// Pick chooses a size in whole MiB that is no less than least.
func (r Range) Pick(least int64) (int64, error) {
	if r.Required < 0 || r.Limit < 0 {
		return 0, Errorf(codes.InvalidArgument, "the size is negative")
	}
	if r.Required > maxSize {
		return 0, Errorf(codes.OutOfRange, "%d bytes is more than a volume holds; ask for less", r.Required)
	}
	size := r.Required
	if size == 0 {
		size = defaultSize
		if r.Limit > 0 {
			size = min(size, r.Limit/MiB*MiB)
		}
	}
	size = (max(size, least, MiB) + MiB - 1) / MiB * MiB
	if !r.Holds(size) {
		return 0, Errorf(codes.OutOfRange, "it needs %d bytes and the limit is %d; raise the limit", size, r.Limit)
	}
	return size, nil
}
