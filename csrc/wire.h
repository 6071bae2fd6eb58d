/* Steps through the fields of a protobuf message where it lies, so that a payload can be shared.
 * Nothing here reads outside the span that it is given, allocates or recurses. */
#ifndef BRIDGE_WIRE_H
#define BRIDGE_WIRE_H

#include <stddef.h>
#include <stdint.h>

enum { WIRE_VARINT, WIRE_FIXED64, WIRE_BYTES, WIRE_GROUP, WIRE_GROUP_END, WIRE_FIXED32 };
enum { WIRE_DEEPEST_NESTING = 100 };

typedef enum { WIRE_OK, WIRE_END, WIRE_CUT, WIRE_LONG_VARINT, WIRE_BAD_TAG, WIRE_TOO_DEEP } wire_status;

typedef struct {
    const uint8_t *at, *end;
} wire_span;

typedef struct {
    uint32_t number;
    int type;
    uint64_t value; /* A varint's value. For the other types, the length that the body should have. */
    wire_span body; /* The encoded value. After WIRE_CUT, as much of it as there is. */
} wire_field;

static inline size_t wire_length(wire_span span) { return (size_t)(span.end - span.at); }

static inline wire_status wire_varint(wire_span *span, uint64_t *value) {
    uint64_t sum = 0;
    for (int shift = 0; shift < 64; shift += 7) {
        if (span->at == span->end) return WIRE_CUT;
        uint8_t byte = *span->at++;
        sum |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) {
            *value = sum;
            return WIRE_OK;
        }
    }
    return WIRE_LONG_VARINT;
}

/* Takes the two ends of a group for fields with no body. */
static inline wire_status wire_step(wire_span *span, wire_field *field) {
    uint64_t tag;
    *field = (wire_field){0, 0, 0, {span->end, span->end}};
    wire_status status = wire_varint(span, &tag);
    if (status != WIRE_OK) return status;
    if (tag < 8 || tag > UINT32_MAX || (tag & 7) > WIRE_FIXED32) return WIRE_BAD_TAG;
    field->number = (uint32_t)(tag >> 3);
    field->type = (int)(tag & 7);

    if (field->type == WIRE_BYTES) {
        if ((status = wire_varint(span, &field->value)) != WIRE_OK) return status;
    } else if (field->type == WIRE_VARINT) {
        field->body.at = span->at;
        status = wire_varint(span, &field->value);
        field->body.end = span->at;
        return status;
    } else {
        field->value = field->type == WIRE_FIXED64 ? 8 : field->type == WIRE_FIXED32 ? 4 : 0;
    }
    field->body.at = span->at;
    if (field->value > wire_length(*span)) return WIRE_CUT;
    field->body.end = span->at += field->value;
    return WIRE_OK;
}

/* TensorFlow has no groups, but a field that we do not know may be one. */
static inline wire_status wire_skip_group(wire_span *span, uint32_t number) {
    uint32_t open[WIRE_DEEPEST_NESTING] = {number};
    for (int depth = 1; depth > 0;) {
        wire_field field;
        wire_status status = wire_step(span, &field);
        if (status != WIRE_OK) return status;
        if (field.type == WIRE_GROUP) {
            if (depth == WIRE_DEEPEST_NESTING) return WIRE_TOO_DEEP;
            open[depth++] = field.number;
        } else if (field.type == WIRE_GROUP_END && open[--depth] != field.number) {
            return WIRE_BAD_TAG;
        }
    }
    return WIRE_OK;
}

static wire_status wire_next_of_any_form(wire_span *span, wire_field *field) {
    wire_status status = wire_step(span, field);
    if (status != WIRE_OK) return status;
    if (field->type == WIRE_GROUP) return wire_skip_group(span, field->number);
    return field->type == WIRE_GROUP_END ? WIRE_BAD_TAG : WIRE_OK;
}

static inline wire_status wire_next(wire_span *span, wire_field *field) {
    size_t left = wire_length(*span);
    if (left == 0) return WIRE_END;
    /* Nearly every field has a one-byte tag, and then a one-byte length or value. */
    const uint8_t *at = span->at;
    uint8_t tag = at[0], value = left > 1 ? at[1] : 0x80;
    if (tag >= 8 && (tag | value) < 0x80) {
        if ((tag & 7) == WIRE_BYTES && value <= left - 2) {
            *field = (wire_field){tag >> 3, WIRE_BYTES, value, {at + 2, span->at = at + 2 + value}};
            return WIRE_OK;
        }
        if ((tag & 7) == WIRE_VARINT) {
            *field = (wire_field){tag >> 3, WIRE_VARINT, value, {at + 1, span->at = at + 2}};
            return WIRE_OK;
        }
    }
    return wire_next_of_any_form(span, field);
}

#endif
