package losses

import "coven/shared/catalog"

// profile names what a lower profile stops doing. The end of its audit log is a loss of auditing.
func (c Change) profile() (losses []string) {
	was, now := c.Now.Spec.ControlPlane().Profile, c.Next.Spec.ControlPlane().Profile
	if was == catalog.CISProfile && now != was {
		losses = append(losses, "stop enforcing Pod Security and the default seccomp profile, which "+catalog.OptProfile+"=cis turns on")
	}
	if was.Hardens() && !now.Hardens() {
		losses = append(losses, "switch off the security defaults of "+catalog.OptProfile+", such as the limit on anonymous requests")
	}
	return losses
}
