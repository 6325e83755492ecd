/* Draws stripes in each of four directions, and asks the model which way they run. */
#include <stdio.h>

#include "stripes.h"

enum { SIDE = 16 };

static const struct {
    const char *name;
    int down, right; /* the step that crosses the stripes */
} directions[STRIPES_OUTPUT0_ELEMENTS] = {
    {"horizontal", 1, 0}, {"vertical", 0, 1}, {"rising", 1, 1}, {"falling", 1, -1}};

static _Alignas(STRIPES_ARENA_ALIGN) unsigned char arena[STRIPES_ARENA_BYTES];

int main(void) {
    /* The image goes straight to its place in the arena. The answer goes to memory of our own. */
    float *image = (float *)(arena + STRIPES_INPUT0_OFFSET);
    float probabilities[STRIPES_OUTPUT0_ELEMENTS];

    for (int shown = 0; shown < STRIPES_OUTPUT0_ELEMENTS; shown++) {
        for (int row = 0; row < SIDE; row++) {
            for (int column = 0; column < SIDE; column++) {
                int across = directions[shown].down * row + directions[shown].right * column;
                image[row * SIDE + column] = (across + SIDE) / 2 % 2;
            }
        }
        int status = stripes_run(arena, image, probabilities);
        if (status != 0) {
            printf("the model failed with status %d\n", status);
            return 1;
        }
        int best = 0;
        for (int other = 1; other < STRIPES_OUTPUT0_ELEMENTS; other++) {
            if (probabilities[other] > probabilities[best]) best = other;
        }
        printf("%-10s -> %s (%d%%)\n", directions[shown].name, directions[best].name,
               (int)(100 * probabilities[best]));
    }
    return 0;
}
