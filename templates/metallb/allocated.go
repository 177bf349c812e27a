package metallb

// PoolAnnotation names the pool on each Service that has an address from MetalLB.
const PoolAnnotation = "metallb.io/ip-allocated-from-pool"

// Allocated reports whether a Service with these annotations got its address from the add-on's pool.
// The Service still shows that address after the add-on is turned off.
func Allocated(annotations map[string]string) bool {
	return annotations[PoolAnnotation] == poolName
}
