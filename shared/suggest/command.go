package suggest

// DefaultModel is the model that a command works on unless told otherwise.
const DefaultModel = "default"

// Command words a coven command for a message. It always names the model, since
// the reader may have switched to another one.
func Command(model, words string) string { return "coven -m " + model + " " + words }
