package unit

import (
	"testing"

	"coven/test/formats"
)

func TestFormats(t *testing.T) {
	formats.File[state](t, "juju-state")
	formats.File[bool](t, "juju-unfinished")
	formats.Document[applicant](t, "juju-applicant")
	formats.Document[offer](t, "juju-offer")
	formats.Document[claim](t, "juju-claim")
	formats.Document[refusals](t, "juju-refusals")
}
