package spec

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"coven/shared/catalog"
)

// kubeletMaxPods is the kubelet's own default.
const kubeletMaxPods = 110

// PodsPerNode is the number of pod addresses in a node's IPv4 subnet. The first
// address is the tunnel's, the second the bridge's, and the last is for broadcasts.
func (c Cluster) PodsPerNode() int { return 1<<(32-c.NodeMaskSize) - 3 }

// maxPods returns the limit that an application's kubelets get, and the option that
// gives it, or "" for the kubelet's default. A flag wins over the configuration.
func (a Application) maxPods() (limit int, option string) {
	v := a.Settings()
	if json.Unmarshal(v.KubeletConfig["maxPods"], &limit) == nil && limit != 0 {
		option = catalog.OptKubeletConfig
	} else {
		limit = kubeletMaxPods
	}
	for _, f := range v.KubeletArgs {
		// The kubelet itself refuses a value that is no number, which fails the rollout.
		if n, err := strconv.ParseInt(f.Value, 0, 32); f.Name == "max-pods" && err == nil {
			limit, option = int(n), catalog.OptKubeletArgs
		}
	}
	return limit, option
}

// CheckMaxPods refuses kubelets that would take more pods than their subnet has addresses for.
// An application of old may keep a limit that is too high, or lower it. For a new cluster, old is empty.
func (s Spec) CheckMaxPods(old Spec) error {
	c := s.Cluster()
	// A network of the operator's own may give out addresses in any way.
	if c.Backend == catalog.NoBackend || c.NodeMaskSize == 0 {
		return nil
	}
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(s.Applications)) {
		app, was := s.Applications[name], old.Applications[name]
		limit, option := app.maxPods()
		if before, _ := was.maxPods(); !app.Role.IsNode() || limit <= c.PodsPerNode() || was.Role == app.Role && limit <= before {
			continue
		}
		cause, fix := fmt.Sprintf("maxPods is %d", limit), fmt.Sprintf("lower it to %d", c.PodsPerNode())
		if option == "" {
			cause, fix = cause+" by default", fmt.Sprintf("set %s to {maxPods: %d}", catalog.OptKubeletConfig, c.PodsPerNode())
		}
		err := fmt.Errorf("%s, and a node's /%d subnet has addresses for %d pods; %s, or found the cluster with a lower %s",
			cause, c.NodeMaskSize, c.PodsPerNode(), fix, catalog.OptNodeMaskSize)
		errs = append(errs, &FieldError{App: name, Option: option, Err: err})
	}
	return errors.Join(errs...)
}
