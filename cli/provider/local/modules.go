package local

import "context"

// hostModules are what machines use but cannot load, and the kernel does not
// always load on demand.
var hostModules = []string{
	"overlay", "bridge", "br_netfilter", "veth", "vxlan", "nf_tables", "nf_conntrack", "nf_nat", "nft_compat",
	"loop", "fuse", "tun", "ifb", "sch_tbf", "sch_ingress",
}

func loadModules(ctx context.Context) {
	var missing []string
	for _, name := range hostModules {
		if !exists("/sys/module/" + name) {
			missing = append(missing, name)
		}
	}
	if len(missing) > 0 && exists(modulesDir) && exists("/proc/modules") {
		// Some are optional or built in. CheckHost names those that are needed.
		_ = quietly(command(ctx, "modprobe", append([]string{"--all", "--quiet"}, missing...)...))
	}
}
