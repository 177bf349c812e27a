package losses

import (
	"maps"
	"slices"

	"coven/shared/catalog"
)

// runtimes names the extra runtimes that leave a pool, and the RuntimeClasses that go with the last.
func (c Change) runtimes() (losses []string) {
	for _, app := range slices.Sorted(maps.Keys(c.Next.Spec.Applications)) {
		format := "take runtime %s off the nodes of " + app + ", where its pods then cannot restart"
		losses = append(losses, dropped(format, c.Now.Spec.Runtimes(app).Names(), c.Next.Spec.Runtimes(app).Names())...)
	}
	return append(losses, dropped("delete RuntimeClass %s, which leaves "+catalog.OptExtraRuntimes, c.Now.Spec.RuntimeClasses(), c.Next.Spec.RuntimeClasses())...)
}
