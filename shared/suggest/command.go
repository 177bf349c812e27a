package suggest

// DefaultModel is the model that a command works on unless told otherwise.
const DefaultModel = "default"

// Command words a coven command for a message, so that pasting it acts on the
// model that the message is about.
func Command(model, words string) string {
	if model != DefaultModel {
		return "coven -m " + model + " " + words
	}
	return "coven " + words
}
