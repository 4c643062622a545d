/* A toy game with a binary save, for Windows and POSIX.
 *
 * `Raiders.exe new FILE RAIDERS` makes a save. `Raiders.exe FILE TURNS` loads one, saves it again as
 * loaded.sav, plays, and saves after the first turn and after the last.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct save { int32_t turn, status, prestige, gold, colonies, raiders, first_fleet, checksum; };

static void store(struct save *game, const char *name) {
    FILE *file = fopen(name, "wb");
    game->checksum = game->turn + 3 * game->status + 5 * game->prestige + 7 * game->gold;
    fwrite("SAVE", 1, 4, file);
    fwrite(game, sizeof *game, 1, file);
    fclose(file);
}

/* It stands for the order of two blocks on the heap, which no save holds. */
static int hidden_coin(void) {
    FILE *file = fopen("launches", "ab");
    fputc('.', file);
    fseek(file, 0, SEEK_END);
    int coin = ftell(file) % 2;
    fclose(file);
    return coin;
}

int main(int count, char **words) {
    struct save game = {.turn = 1, .status = 4, .gold = 100, .colonies = 1};
    if (count == 4 && !strcmp(words[1], "new")) {
        game.raiders = atoi(words[3]);
        store(&game, words[2]);
        return 0;
    }
    FILE *file = count == 3 ? fopen(words[1], "rb") : NULL;
    if (!file || fseek(file, 4, SEEK_SET) || fread(&game, sizeof game, 1, file) != 1) return 2;
    fclose(file);
    usleep(300000); /* A person is slower still. */
    game.status = 0;
    game.prestige += 5;
    store(&game, "loaded.sav");

    int plans_a_colony = 0; /* The AI keeps this in memory, so a load forgets it. */
    for (int turn = 1; turn <= atoi(words[2]); turn++) {
        game.colonies += plans_a_colony;
        plans_a_colony = 1;
        game.gold += 10 * game.colonies;
        game.first_fleet = game.raiders > 1 ? hidden_coin() : 0;
        game.turn++;
        game.status = 4;
        if (turn == 1) store(&game, "between.sav");
    }
    store(&game, "final.sav");
    usleep(300000);
    return 0;
}
