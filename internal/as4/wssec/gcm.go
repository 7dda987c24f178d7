package wssec

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/subtle"
	"encoding/binary"
	"errors"
	"io"
)

// Encrypted content is an IV, the ciphertext, and a tag.
const (
	ivSize  = 12
	tagSize = 16
	// Overhead is how much longer content is once it is encrypted.
	Overhead = ivSize + tagSize
)

const (
	// chunkSize is a whole number of blocks.
	chunkSize = 64 << 10
	// maxContent is where the 32 bits of GCM's counter end.
	maxContent = (1<<32 - 2) * aes.BlockSize
)

// A ContentKey encrypts or decrypts all parts of one message, with AES-GCM.
//
// The standard library's GCM needs a whole part in memory. So this file runs its CTR mode, has its GCM
// hash each chunk, and joins those hashes into the tag of the whole, as NIST SP 800-38D defines that.
type ContentKey struct {
	block cipher.Block
	gcm   cipher.AEAD
}

// NewContentKey takes an AES key.
func NewContentKey(key []byte) (*ContentKey, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	gcm, err := cipher.NewGCM(block)
	return &ContentKey{block, gcm}, err
}

// seal reads as the encryption of size bytes.
func (k *ContentKey) seal(plain io.Reader, size int64) io.Reader {
	iv := make([]byte, ivSize)
	rand.Read(iv)
	return io.MultiReader(bytes.NewReader(iv), k.newStream(iv, plain, size, true))
}

// ErrNotAuthentic is the fault of content that was changed, or was encrypted with another key.
var ErrNotAuthentic = errors.New("the ciphertext does not match its tag")

// Open reads as the decryption of size bytes. What it yields must not be used until it has ended with io.EOF,
// since only the end shows whether it is authentic.
func (k *ContentKey) Open(sealed io.Reader, size int64) (io.Reader, error) {
	if size < Overhead {
		return nil, ErrNotAuthentic
	}
	iv := make([]byte, ivSize)
	if _, err := io.ReadFull(sealed, iv); err != nil {
		return nil, err
	}
	return k.newStream(iv, sealed, size-Overhead, false), nil
}

// A gcmStream encrypts or decrypts its source.
type gcmStream struct {
	source     io.Reader
	size, left int64
	encrypts   bool
	counter    cipher.Stream
	tagger     tagger
	// ready is what has not been read of chunk, and end is what follows the last of it.
	chunk, ready []byte
	end          error
}

func (k *ContentKey) newStream(iv []byte, source io.Reader, size int64, encrypts bool) *gcmStream {
	s := &gcmStream{source: source, size: size, left: size, encrypts: encrypts, chunk: make([]byte, min(size, chunkSize))}
	// The counter's first value masks the tag, and the content begins with the second.
	s.counter = cipher.NewCTR(k.block, binary.BigEndian.AppendUint32(bytes.Clone(iv), 1))
	mask, hashKey := make([]byte, aes.BlockSize), make([]byte, aes.BlockSize)
	s.counter.XORKeyStream(mask, mask)
	k.block.Encrypt(hashKey, hashKey)
	s.tagger = tagger{gcm: k.gcm, iv: iv, mask: elementOf(mask), hashKey: elementOf(hashKey)}
	if size > maxContent {
		s.end = errors.New("the part is too large for AES-GCM")
	}
	return s
}

func (s *gcmStream) Read(p []byte) (int, error) {
	for len(s.ready) == 0 {
		switch {
		case s.end != nil:
			return 0, s.end
		case s.left > 0:
			s.end = s.nextChunk()
		default:
			s.end = s.finish()
		}
	}
	n := copy(p, s.ready)
	s.ready = s.ready[n:]
	return n, nil
}

func (s *gcmStream) nextChunk() error {
	chunk := s.chunk[:min(s.left, chunkSize)]
	if err := s.fill(chunk); err != nil {
		return err
	}
	if s.encrypts {
		s.counter.XORKeyStream(chunk, chunk)
		s.tagger.add(chunk)
	} else {
		s.tagger.add(chunk)
		s.counter.XORKeyStream(chunk, chunk)
	}
	s.left -= int64(len(chunk))
	s.ready = chunk
	return nil
}

// finish returns io.EOF if all is well.
func (s *gcmStream) finish() error {
	tag := s.tagger.tag(s.size)
	if s.encrypts {
		s.ready = tag
		return io.EOF
	}
	sent := make([]byte, tagSize)
	if err := s.fill(sent); err != nil {
		return err
	}
	if subtle.ConstantTimeCompare(sent, tag) != 1 {
		return ErrNotAuthentic
	}
	return io.EOF
}

// fill never returns io.EOF, which would pass for the stream's own good end.
func (s *gcmStream) fill(buffer []byte) error {
	_, err := io.ReadFull(s.source, buffer)
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// A tagger works out the tag of a ciphertext. For blocks C1 to Cn and a block of lengths L, that is
//
//	mask + C1·H^(n+1) + … + Cn·H^2 + L·H
//
// where H is the hash key, and sum is the part in the middle.
type tagger struct {
	gcm                cipher.AEAD
	iv                 []byte
	mask, hashKey, sum element
}

// add takes the next chunk. Only the last may end within a block.
func (t *tagger) add(chunk []byte) {
	// As additional data, a chunk is hashed just as ciphertext is, apart from its place in the lengths.
	// This tag never leaves the tagger, so using the IV again gives nothing away.
	own := elementOf(t.gcm.Seal(nil, t.iv, nil, chunk))
	lengths := element{high: 8 * uint64(len(chunk))}
	chunkSum := own.plus(t.mask).plus(lengths.times(t.hashKey))
	blocks := (len(chunk) + aes.BlockSize - 1) / aes.BlockSize
	t.sum = t.sum.times(t.hashKey.power(blocks)).plus(chunkSum)
}

func (t *tagger) tag(size int64) []byte {
	lengths := element{low: 8 * uint64(size)}
	tag := t.mask.plus(t.sum).plus(lengths.times(t.hashKey))
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, tag.high), tag.low)
}

// An element is a block as a number of GCM's field.
type element struct{ high, low uint64 }

func elementOf(block []byte) element {
	return element{binary.BigEndian.Uint64(block), binary.BigEndian.Uint64(block[8:])}
}

func (a element) plus(b element) element { return element{a.high ^ b.high, a.low ^ b.low} }

// times uses masks in place of branches, so that its time says nothing about the key.
func (a element) times(b element) (product element) {
	const reduction = 0xE1 << 56
	for _, word := range [...]uint64{a.high, a.low} {
		for bit := 63; bit >= 0; bit-- {
			set := -(word >> bit & 1)
			product = product.plus(element{b.high & set, b.low & set})
			overflows := -(b.low & 1)
			b = element{b.high>>1 ^ reduction&overflows, b.low>>1 | b.high<<63}
		}
	}
	return product
}

func (a element) power(exponent int) element {
	result := element{high: 1 << 63} // the field's one
	for ; exponent > 0; exponent /= 2 {
		if exponent%2 == 1 {
			result = result.times(a)
		}
		a = a.times(a)
	}
	return result
}
