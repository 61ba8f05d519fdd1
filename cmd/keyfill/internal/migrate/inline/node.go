package inline

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/keyfill/keyfill/cmd/keyfill/internal/manifest"
)

// An entry is one key of a mapping, with its value.
type entry struct{ key, value *yaml.Node }

func (e entry) name() string { return e.key.Value }

func entries(mapping *yaml.Node) []entry {
	if mapping == nil || mapping.Kind != yaml.MappingNode {
		return nil
	}
	var all []entry
	for pair := range slices.Chunk(mapping.Content, 2) {
		all = append(all, entry{pair[0], pair[1]})
	}
	return all
}

func items(list *yaml.Node) []*yaml.Node {
	if list == nil || list.Kind != yaml.SequenceNode {
		return nil
	}
	return list.Content
}

func find(node *yaml.Node, path ...string) *yaml.Node {
	if node == nil {
		return nil
	}
	return manifest.Document{Node: node}.Find(path...)
}

// textAt is empty where there is no scalar, or a null.
func textAt(node *yaml.Node, path ...string) string {
	if node = find(node, path...); node == nil || node.ShortTag() == "!!null" {
		return ""
	}
	return node.Value
}

func clone(node *yaml.Node) *yaml.Node {
	out := *node
	out.Content = make([]*yaml.Node, len(node.Content))
	for i, inner := range node.Content {
		out.Content[i] = clone(inner)
	}
	return &out
}

// setText keeps a node's comments.
func setText(node *yaml.Node, text string) {
	plain := manifest.Text(text)
	node.Kind, node.Tag, node.Value, node.Style, node.Content = plain.Kind, plain.Tag, plain.Value, plain.Style, nil
}

// put returns the entry of that name, which it adds if need be. A null becomes a mapping.
func put(mapping *yaml.Node, name string) entry {
	if mapping.Kind != yaml.MappingNode || len(mapping.Content) == 0 {
		mapping.Kind, mapping.Tag, mapping.Value, mapping.Content, mapping.Style = yaml.MappingNode, "!!map", "", nil, 0
	}
	for pair := range slices.Chunk(mapping.Content, 2) {
		if pair[0].Value == name {
			return entry{pair[0], pair[1]}
		}
	}
	added := entry{manifest.Text(name), &yaml.Node{}}
	mapping.Content = append(mapping.Content, added.key, added.value)
	return added
}

// comments are those of entries that give way to an annotation.
func comments(nodes ...*yaml.Node) string {
	var lines []string
	for _, node := range nodes {
		lines = append(lines, node.HeadComment, node.LineComment, node.FootComment)
	}
	return strings.Join(slices.DeleteFunc(lines, func(line string) bool { return line == "" }), "\n")
}

func annotationsPath(owner []string) []string {
	return slices.Concat(owner, []string{"metadata", "annotations"})
}

// annotations are the original's: its own if owner is empty, or else those of the template there.
func (c *converter) annotations(owner []string) *yaml.Node { return c.Find(annotationsPath(owner)...) }

// annotate sets an annotation in the output, with a comment above it.
func (c *converter) annotate(owner []string, name, text, comment string) {
	path := annotationsPath(owner)
	for _, at := range [][]string{path[:len(path)-1], path} {
		if node := c.Find(at...); node != nil && node.Kind != yaml.MappingNode && node.ShortTag() != "!!null" {
			c.refuse(node, "%s is not a map; write NAME: VALUE, one to a line", strings.Join(at, "."))
		}
	}
	object := find(c.out, owner...)
	if len(owner) > 0 && find(object, "metadata") == nil { // a template's belongs above its spec
		object.Content = slices.Insert(object.Content, 0, manifest.Text("metadata"), &yaml.Node{})
	}
	e := put(put(put(object, "metadata").value, "annotations").value, name)
	setText(e.value, text)
	addComment(e.key, comment)
	// References and comments are hard to read within braces.
	for depth := range len(path) + 1 {
		find(c.out, path[:depth]...).Style = 0
	}
	c.changed = true
}

func addComment(key *yaml.Node, comment string) {
	key.HeadComment = strings.TrimSpace(key.HeadComment + "\n" + comment)
}

// remove takes an entry out of a mapping in the output, and the mapping too if that empties it.
func (c *converter) remove(path []string, name string) {
	c.removeFunc(path, func(other string) bool { return other == name })
}

func (c *converter) removeFunc(path []string, matches func(name string) bool) {
	mapping := find(c.out, path...)
	if !deleteEntries(mapping, matches) {
		return
	}
	if c.changed = true; len(mapping.Content) == 0 {
		deleteEntry(find(c.out, path[:len(path)-1]...), path[len(path)-1])
	}
}

func deleteEntry(mapping *yaml.Node, name string) {
	deleteEntries(mapping, func(other string) bool { return other == name })
}

func deleteEntries(mapping *yaml.Node, matches func(name string) bool) (deleted bool) {
	if mapping == nil || mapping.Kind != yaml.MappingNode {
		return false
	}
	kept := mapping.Content[:0]
	for pair := range slices.Chunk(mapping.Content, 2) {
		if !matches(pair[0].Value) {
			kept = append(kept, pair...)
		}
	}
	deleted, mapping.Content = len(kept) < len(mapping.Content), kept
	return deleted
}
