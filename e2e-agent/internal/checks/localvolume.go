package checks

import "coven/templates/localpath"

// localVolumeCheck writes to a local volume as a user who is not root, reads the data
// from a second pod, and waits until the deleted volume is gone from its node.
func (r *run) localVolumeCheck() check {
	v := &volume{run: r, name: "local", class: new(localpath.Class)}
	return check{v.check(), []string{"nodes", "namespace"}, lazily(func() step {
		// Take the last node, since workers' names tend to sort after masters'.
		v.pinnedTo = &r.nodes[len(r.nodes)-1]
		return v.steps(v.start(0), v.write(0), v.stop(0), v.start(1), v.read(1), deleteAll(v))
	})}
}
