package sbom

import (
	"bytes"
	"fmt"
	"strings"
)

// LicencesName is the name of the file of licence texts, in a release and in a charm.
const LicencesName = "licenses.txt"

// Licences returns one text that lists the components, and then quotes their licences and notices. A text that
// several components share is quoted once. title names what they are part of.
func (b *Bill) Licences(title string) ([]byte, error) {
	if err := b.check(); err != nil {
		return nil, err
	}
	var list, quotes bytes.Buffer
	fmt.Fprintf(&list, "The work of others in %s\n\nEach component is listed with where its source is, and with the numbers of its licences and notices.\n"+
		"Those texts follow the list. None of them is a licence for Coven's own code.\n", title)
	numbers := map[string]int{}
	for _, c := range b.sortedComponents() {
		fmt.Fprintf(&list, "\n%s %s\n    Package: %s\n    Source: %s\n", c.name, c.version, c.purl, c.source)
		for _, t := range c.texts {
			if numbers[t.content] == 0 {
				numbers[t.content] = len(numbers) + 1
				rule := strings.Repeat("=", 30)
				fmt.Fprintf(&quotes, "\n%s Text %d %[1]s\n\n%[3]s\n", rule, numbers[t.content], t.content)
			}
			fmt.Fprintf(&list, "    Text %d: %s\n", numbers[t.content], t.name)
		}
	}
	return append(list.Bytes(), quotes.Bytes()...), nil
}
