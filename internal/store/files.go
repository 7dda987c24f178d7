package store

import "iter"

// A payload file is listed as loose before it is written, and again when its last reference goes.
// So whatever a crash leaves behind is found without reading the directory.

// Loosen lists a file as one that nothing may refer to.
func (t Tx) Loosen(file string) { t.tx.Set(tableLooseFiles.key().name(file)) }

// LoosenNew is Loosen for a file that is about to be written.
func (t Tx) LoosenNew(file string) { t.tx.Set(tableLooseFiles.key().name(file), []byte{1}) }

// NeverUsed reports whether nothing has ever referred to a loose file. The end of a last reference
// lists the file again, and so takes away the mark that LoosenNew has left.
func (r Reader) NeverUsed(file string) bool {
	return len(r.raw.Get(tableLooseFiles.key().name(file))) > 0 && !r.InUse(file)
}

// Unloosen takes a file off that list, once it is removed or known to be in use.
func (t Tx) Unloosen(file string) { t.tx.Delete(tableLooseFiles.key().name(file)) }

// LooseFiles yields the files that Loosen has listed.
func (r Reader) LooseFiles() iter.Seq[string] { return names(r, tableLooseFiles.key(), "") }

// InUse reports whether anything refers to a file.
func (r Reader) InUse(file string) bool { return r.Count(FileReferences(file)) > 0 }

// FilesInUse yields every file that anything refers to.
func (r Reader) FilesInUse() iter.Seq[string] { return r.countersUnder(FileReferences("")) }

// KeepFile adds a reference to a file, if there is one.
func (t Tx) KeepFile(file string) {
	if file != "" {
		t.Add(FileReferences(file), 1)
	}
}

// dropFile undoes KeepFile.
func (t Tx) dropFile(file string) {
	if file != "" && t.Add(FileReferences(file), -1) == 0 {
		t.Loosen(file)
	}
}

// Fragments is a payload that is arriving in pieces.
type Fragments struct {
	File    string `cbor:"1,keyasint"`
	Size    int64  `cbor:"2,keyasint,omitempty"`
	Touched Time   `cbor:"3,keyasint"`
}

// Fragments returns what has arrived under a transport's key, or nil.
func (r Reader) Fragments(name string) *Fragments {
	return get[Fragments](r, tableFragments.key().name(name))
}

// PutFragments stores what has arrived.
func (t Tx) PutFragments(name string, f *Fragments) { put(t, tableFragments.key().name(name), f) }

// DropFragments forgets what has arrived, if anything has.
func (t Tx) DropFragments(name string) {
	if f := t.Fragments(name); f != nil {
		t.tx.Delete(tableFragments.key().name(name))
		t.dropFile(f.File)
	}
}
