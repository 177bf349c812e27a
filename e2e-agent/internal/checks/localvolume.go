package checks

import "coven/templates/localpath"

// localVolumeCheck writes to a local volume as a user who is not root, reads the data from a second pod
// once the first is gone, and waits until the deleted volume is gone from its node.
func localVolumeCheck(w *workspace, nodes *nodeSet) check {
	v := &volume{in: w, name: "local", class: new(localpath.Class)}
	return check{v.check(), []string{"nodes", "namespace"}, lazily(func() step {
		// Take the last node, since workers' names tend to sort after masters'.
		last := nodes.ready[len(nodes.ready)-1]
		v.on = &[2]node{last, last}
		return v.steps(v.start(0, 1), v.write(0), v.stop(0), v.read(1), deleteAll(v))
	})}
}
