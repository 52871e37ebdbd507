/* The fused pass over one floating-point type. compare.c includes this once for each, with the macros set. */

INLINE WORD NAME(bits)(REAL value) {
    WORD word;
    memcpy(&word, &value, sizeof word);
    return word;
}

INLINE REAL NAME(real)(WORD word) {
    REAL value;
    memcpy(&value, &word, sizeof value);
    return value;
}

/* A magnitude's place among all values, with even steps below `tiny` as in a type whose normal range ends there. */
INLINE WORD NAME(ordinal)(REAL magnitude, REAL tiny) {
    WORD below = NAME(bits)(magnitude + tiny), above = NAME(bits)(magnitude) + ((WORD)1 << FRACTION_BITS);
    return (magnitude < tiny ? below : above) - NAME(bits)(tiny);
}

/* Has no branches, and ranks errors by their bits as integers, so that it vectorises without fast-math. */
INLINE struct tally NAME(block)(const REAL *restrict expected, const REAL *restrict actual, size_t count,
                                const struct limits *limits, WORD rank_all, uint8_t *restrict flags) {
    const REAL rtol = (REAL)limits->rtol, atol = (REAL)limits->atol, tiny = (REAL)limits->smallest_normal;
    const WORD allowed_steps = limits->steps > (WORD)-1 ? (WORD)-1 : (WORD)limits->steps;
    WORD wrong = 0, unequal = 0, absolute = 0, relative = 0, ulp = 0, non_finite = 0;
    for (size_t i = 0; i < count; i++) {
        REAL e = expected[i], a = actual[i], size_e = ABS(e), size_a = ABS(a), error = ABS(a - e);
        WORD place_e = NAME(ordinal)(size_e, tiny), place_a = NAME(ordinal)(size_a, tiny);
        WORD apart = place_e > place_a ? place_e - place_a : place_a - place_e;
        WORD steps = (e < 0) != (a < 0) ? place_e + place_a : apart;

        /* Each of these is all ones or all zeros. */
        WORD finite = -(WORD)((size_e < (REAL)INFINITY) & (size_a < (REAL)INFINITY));
        WORD differs = -(WORD)((e != a) & ((e == e) | (a == a)));
        WORD close = -(WORD)((error <= atol + rtol * size_e) | ((steps <= allowed_steps) & (allowed_steps != 0)));
        WORD bad = differs & ~(finite & close);
        WORD ranked = finite & (bad | rank_all);

        flags[i] = (uint8_t)(bad & 1);
        wrong -= bad;
        unequal -= differs;
        non_finite |= bad & ~finite;
        WORD by_size = NAME(bits)(error) & ranked;
        WORD by_share = NAME(bits)(error / size_e) & ranked & -(WORD)(size_e > 0);
        WORD by_steps = steps & ranked;
        absolute = by_size > absolute ? by_size : absolute;
        relative = by_share > relative ? by_share : relative;
        ulp = by_steps > ulp ? by_steps : ulp;
    }
    return (struct tally){wrong, unequal, {absolute, relative, ulp, non_finite & 1}, {0}};
}

/* Half the work of `block`, for the usual one whose values are finite and set no record. It only counts and flags,
 * and returns 0 if some value needs more. */
INLINE int NAME(glance)(const REAL *restrict expected, const REAL *restrict actual, size_t count,
                        const struct limits *limits, WORD rank_all, const struct tally *records,
                        uint8_t *restrict flags, struct tally *part) {
    const REAL rtol = (REAL)limits->rtol, atol = (REAL)limits->atol;
    const REAL absolute = NAME(real)((WORD)records->worst[ABSOLUTE_ERROR]);
    const REAL relative = NAME(real)((WORD)records->worst[RELATIVE_ERROR]);
    const WORD steps = (WORD)records->worst[ULP_ERROR];
    WORD wrong = 0, unequal = 0, doubt = 0;
    for (size_t i = 0; i < count; i++) {
        REAL e = expected[i], a = actual[i], size_e = ABS(e), error = ABS(a - e);
        /* Two values of one sign are no more steps apart than their bits. */
        WORD bits_e = NAME(bits)(e), bits_a = NAME(bits)(a), opposite = (bits_e ^ bits_a) >> (8 * sizeof(WORD) - 1);
        WORD apart = (bits_e > bits_a ? bits_e : bits_a) - (bits_e > bits_a ? bits_a : bits_e);
        WORD record = (error > absolute) | (error > relative * size_e) | (apart > steps) | opposite;
        WORD bad = !(error <= atol + rtol * size_e);
        flags[i] = (uint8_t)bad;
        wrong += bad;
        unequal += e != a;
        doubt |= ((bad | rank_all) & record) | !(error < (REAL)INFINITY);
    }
    *part = (struct tally){wrong, unequal, {0}, {0}};
    return !doubt;
}

INLINE void NAME(blocks)(const REAL *expected, const REAL *actual, size_t count, const struct limits *limits,
                         uint8_t *bits, struct tally *total) {
    uint8_t flags[BLOCK];
    WORD rank_all = (WORD)-1;
    size_t next_glance = limits->steps ? count : 0;
    *total = (struct tally){0};
    for (size_t start = 0; start < count;) {
        size_t length = count - start < BLOCK ? count - start : BLOCK;
        if (memcmp(expected + start, actual + start, length * sizeof(REAL)) != 0) {
            const REAL *e = expected + start, *a = actual + start;
            struct tally part;
            if (start < next_glance || !NAME(glance)(e, a, length, limits, rank_all, total, flags, &part)) {
                if (start >= next_glance) /* where one block needed more, the next few are likely to */
                    next_glance = start + 2 * BLOCK;
                part = NAME(block)(e, a, length, limits, rank_all, flags);
            }
            if (part.wrong && rank_all) { /* from here on only wrong values are ranked: take this block again */
                rank_all = 0;
                memset(total->worst, 0, sizeof total->worst);
                continue;
            }
            total->wrong += part.wrong;
            total->unequal += part.unequal;
            for (int m = 0; m < MEASURES; m++) {
                if (part.worst[m] > total->worst[m]) {
                    total->worst[m] = part.worst[m];
                    total->worst_at[m] = start;
                }
            }
            if (part.wrong) {
                memset(flags + length, 0, BLOCK - length);
                pack(flags, bits + start / 8, (length + 7) / 8);
            }
        }
        start += length;
    }
    /* So far only the block of each worst value is known. */
    for (int m = 0; m < MEASURES; m++) {
        uint64_t *at = &total->worst_at[m];
        while (total->worst[m] && *at + 1 < count &&
               NAME(block)(expected + *at, actual + *at, 1, limits, rank_all, flags).worst[m] != total->worst[m])
            ++*at;
    }
}

#define PARAMETERS \
    const REAL *expected, const REAL *actual, size_t count, const struct limits *limits, uint8_t *bits, struct tally *total
#define ARGUMENTS expected, actual, count, limits, bits, total

WIDE static void NAME(wide)(PARAMETERS) { NAME(blocks)(ARGUMENTS); }
WIDEST static void NAME(widest)(PARAMETERS) { NAME(blocks)(ARGUMENTS); }

/* Sets a bit in `bits`, which starts zeroed, for each value out of tolerance. */
EXPORT void NAME(scan)(PARAMETERS) {
    if (HAS_WIDEST) NAME(widest)(ARGUMENTS);
    else if (HAS_WIDE) NAME(wide)(ARGUMENTS);
    else NAME(blocks)(ARGUMENTS);
}

#undef PARAMETERS
#undef ARGUMENTS
#undef REAL
#undef WORD
#undef FRACTION_BITS
#undef ABS
#undef NAME
